"""Write a map for a GIS: a Cloud-Optimised GeoTIFF, or field polygons."""

from argparse import ArgumentParser
from typing import Any

import hsiscale
from hsiscale.cli import options

EXAMPLE = "hsiscale export august.zarr august.tif"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("results", nargs="+", metavar="RESULT", help="one flight's results, or an archive")
    add("out", metavar="OUT.tif|OUT.gpkg", help="a GeoTIFF, or polygons")
    add("--min-area", type=float, metavar="HECTARES", help="smallest polygon (default: 50 pixels)")
    options.add_unfamiliar_option(parser)
    options.add_overwrite_option(parser)
    options.add_flight_options(parser)


def run(**arguments: Any) -> None:
    print(hsiscale.export(**arguments))
