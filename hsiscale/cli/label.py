"""Replace the labels of a cube, or a folder of cubes, without copying its spectra again."""

from argparse import ArgumentParser
from typing import Any

import hsiscale
from hsiscale.cli import options

EXAMPLE = "hsiscale label cube.zarr fields.gpkg --class-field crop"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("cube", help="a cube, or a folder of cubes")
    parser.add_argument("labels", metavar="file", help="a label raster, or polygons")
    options.add_label_options(parser)


def run(**arguments: Any) -> None:
    print(hsiscale.label(**arguments))
