"""Options that several commands share, so that each means the same in all of them."""

from argparse import ArgumentParser

_OVERWRITE = "replace an earlier output of the same kind"


def add_engine_options(parser: ArgumentParser, overwrite: str = _OVERWRITE) -> None:
    add = parser.add_argument_group("where it runs").add_argument
    add(
        "--engine",
        choices=("auto", "local", "ray"),
        default="auto",
        help="auto is Ray where RAY_ADDRESS is set, else local; ray with no cluster embeds one",
    )
    add("--workers", type=int, metavar="N", help="tasks or training workers at once")
    add("--device", choices=("auto", "cpu", "cuda"), default="auto", help="where networks run")
    add_overwrite_option(parser, overwrite)


def add_overwrite_option(parser: ArgumentParser, meaning: str = _OVERWRITE) -> None:
    parser.add_argument("--overwrite", action="store_true", help=meaning)


def add_json_option(parser: ArgumentParser) -> None:
    parser.add_argument("--json", dest="as_json", action="store_true", help="print JSON")


def add_scene_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("what the source doesn't say").add_argument
    add("--wavelengths", metavar="FILE", help="band centres, one a line")
    add("--variable", metavar="NAME", help="the cube's name in a MATLAB, NetCDF or Zarr file")
    add("--band-axis", type=int, metavar="N", help="which axis holds the bands: 0, 1 or 2")
    add("--pixel-size", type=float, metavar="METRES", help="ground resolution, if there is no CRS")
    add("--date", help="when it was flown, as 2024-06-30 or 2024-06-30T10:15")


def add_label_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("how to read the labels").add_argument
    add("--class-field", metavar="NAME", help="the polygons' field that holds the class")
    add("--classes", metavar="CSV", help="a table with the columns id,name[,color]")
    add("--unlabelled", metavar="VALUE|none", help="the value that means no label")
    add("--layer", metavar="NAME", help="the layer of a file that has several")
    add("--label-variable", metavar="NAME", help="the labels' name in a MATLAB file")


def add_resolution_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--any-resolution",
        action="store_true",
        help="accept a ground resolution that is far from the model's",
    )


def add_flight_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("which flights").add_argument
    add("--site", help="one site of an archive")
    add("--from", dest="start", metavar="DATE", help="the first day, as 2024-06-01")
    add("--to", dest="end", metavar="DATE", help="the last day")


def add_parcel_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("parcels").add_argument
    add("--parcels", metavar="FILE", help="polygons: GeoPackage, Shapefile, GeoJSON or KML")
    add("--parcel-field", metavar="NAME", help="the field that names each parcel")
    add("--declared", metavar="FIELD", help="find parcels whose map disagrees with this field")
    add("--layer", metavar="NAME", help="the layer of a file that has several")


def add_unfamiliar_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--include-unfamiliar",
        action="store_true",
        help="count unfamiliar ground as its best guess",
    )
