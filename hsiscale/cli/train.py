"""Train a model on labelled cubes."""

from argparse import ArgumentParser
from typing import Any

import hsiscale
from hsiscale.cli import options

EXAMPLE = "hsiscale train june.zarr july.zarr --model models/farm"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("cubes", nargs="+", metavar="CUBE", help="a cube, a folder of cubes, or demo:indian-pines")
    add("--model", required=True, metavar="FOLDER", help="the model to write")
    add("--recipe", default="default", metavar="NAME_OR_YAML", help="how to train")
    add(
        "--set",
        dest="settings",
        action="append",
        metavar="KEY=VALUE",
        help="change one of the recipe's settings, such as steps=500",
    )
    add("--seed", type=int, default=0, metavar="N", help="decides the weights' start and batches")
    add("--classes", metavar="CSV_OR_MODEL", help="keep the ids and colours of a table or a model")
    options.add_resolution_option(parser)
    options.add_engine_options(parser)


def run(**arguments: Any) -> None:
    print(hsiscale.train(**arguments))
