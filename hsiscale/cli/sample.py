"""Draw reference points to visit, for hectares with error bars."""

from argparse import ArgumentParser
from typing import Any

import hsiscale
from hsiscale.cli import options

EXAMPLE = "hsiscale sample august.zarr points.gpkg --points 200"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("results", nargs="+", metavar="RESULT", help="one flight's results, or an archive")
    add("out", metavar="OUT", help="the points: .gpkg, .geojson or .csv")
    add("--points", type=int, default=300, metavar="N", help="how many in all (default: 300)")
    add("--seed", type=int, default=0, metavar="N", help="another seed gives other points")
    options.add_unfamiliar_option(parser)
    options.add_overwrite_option(parser)
    options.add_flight_options(parser)


def run(**arguments: Any) -> None:
    print(hsiscale.sample(**arguments))
