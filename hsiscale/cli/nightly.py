"""Map every new flight in an inbox, and publish it in an archive.

The config is YAML with inbox, model and archive. The exit status is 1 while any flight has failed.
"""

from argparse import ArgumentParser
from typing import Any

import hsiscale
from hsiscale.cli import options

EXAMPLE = "hsiscale nightly farm.yaml --redo --site north --from 2024-06-01"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("config", help="a YAML file; its paths are relative to it")
    add("--dry-run", action="store_true", help="show the plan, and write nothing")
    add("--redo", action="store_true", help="map finished flights again, with today's model")
    options.add_flight_options(parser)
    options.add_engine_options(parser, overwrite="the same as --redo: earlier maps are kept")


def run(**arguments: Any) -> int:
    summary = hsiscale.nightly(**arguments)
    if "plan" in summary:
        for step in summary["plan"]:
            print("{action:6} {flight}: {why}".format(**step))
        print(f"{summary['unchanged']} unchanged. Nothing was written.")
        return 0
    for row in summary["failed"]:
        print(f"Failed: {row['flight']}: {row['error']}")
    for row in summary["review"]:
        print(f"Review: {row['flight']}: {'; '.join(row['reasons'])}")
    print(summary["text"])
    return 1 if summary["failed"] else 0
