"""Map a scene, or a flight's folder, with a trained model."""

from argparse import ArgumentParser
from typing import Any

import hsiscale
from hsiscale.cli import options

EXAMPLE = "hsiscale segment august.hdr --model models/farm --out august.zarr"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", help="a cube, or anything that ingest takes")
    add("--model", required=True, metavar="FOLDER", help="the model to use")
    add("--out", required=True, metavar="RESULT", help="the result, or a folder of results")
    add("--tile", type=int, metavar="PIXELS", help="the side of a tile; never changes the map")
    options.add_resolution_option(parser)
    options.add_scene_options(parser)
    options.add_engine_options(parser)


def run(**arguments: Any) -> None:
    print(hsiscale.segment(**arguments))
