"""Write one HTML file with maps and hectares, which works offline and on a phone.

With --site and --parcels it is fit to send to a client: it holds no other site, path or log.
"""

from argparse import ArgumentParser
from typing import Any

import hsiscale
from hsiscale.cli import options

EXAMPLE = "hsiscale report archive north.html --site north --parcels parcels.gpkg"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("results", nargs="+", metavar="RESULT", help="results, folders of them, or an archive")
    add("out", metavar="OUT.html", help="the report")
    add("--title", help="its heading")
    options.add_unfamiliar_option(parser)
    options.add_overwrite_option(parser)
    options.add_parcel_options(parser)
    options.add_flight_options(parser)


def run(**arguments: Any) -> None:
    print(hsiscale.report(**arguments))
