"""Store a scene, or a flight's folder, as chunked Zarr cubes."""

from argparse import ArgumentParser
from typing import Any

import hsiscale
from hsiscale.cli import options

EXAMPLE = "hsiscale ingest flight.hdr cube.zarr --labels fields.gpkg --class-field crop"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", help="ENVI, GeoTIFF, .npy, .mat, NetCDF, Zarr, or a folder")
    parser.add_argument("cube", help="the cube to write, or for a folder, a folder of cubes")
    parser.add_argument("--labels", metavar="FILE", help="a label raster, or polygons")
    options.add_label_options(parser)
    options.add_scene_options(parser)
    options.add_engine_options(parser)


def run(**arguments: Any) -> None:
    print(hsiscale.ingest(**arguments))
