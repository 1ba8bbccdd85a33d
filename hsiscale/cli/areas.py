"""Count hectares for each crop, parcel and date.

Ground where results overlap counts once within a date, and within the period of --from and --to.
"""

import io
import json
import sys
from argparse import ArgumentParser
from typing import Any

import hsiscale
from hsiscale.cli import options

EXAMPLE = "hsiscale areas august.zarr --parcels parcels.gpkg --out hectares.csv"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("results", nargs="+", metavar="RESULT", help="results, folders of them, or an archive")
    options.add_unfamiliar_option(parser)
    add("--reference", metavar="POINTS", help="visited points of `sample`, for error bars")
    add("--reference-field", metavar="NAME", default="reference", help="their field for the crop")
    add("--pixel-size", type=float, metavar="METRES", help="ground resolution, if there is no CRS")
    form = parser.add_mutually_exclusive_group().add_argument
    form("--json", dest="form", action="store_const", const="json", help="print JSON")
    form("--csv", dest="form", action="store_const", const="csv", help="print CSV")
    form("--out", metavar="OUT.csv", help="also save the table, for a spreadsheet")
    options.add_overwrite_option(parser)
    options.add_parcel_options(parser)
    options.add_flight_options(parser)


def run(form: str | None, **arguments: Any) -> None:
    from hsiscale.analysis.area_rows import rows_as_csv
    from hsiscale.analysis.area_text import describe_rows

    rows = hsiscale.areas(**arguments)
    if form == "csv":
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", newline="")  # CSV brings its own line ends
        sys.stdout.write(rows_as_csv(rows))
    else:
        print(json.dumps(rows) if form else describe_rows(rows))
