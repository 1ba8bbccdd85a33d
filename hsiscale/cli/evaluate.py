"""Score a result, or a folder of results, against labels."""

import json
from argparse import ArgumentParser
from typing import Any

import hsiscale
from hsiscale.cli import options

EXAMPLE = "hsiscale evaluate august.zarr --labels checked_fields.gpkg"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("result", help="a result, or a folder of results")
    add("--labels", metavar="FILE", help="a raster, polygons or a cube (default: the source cube)")
    add("--split", choices=("train", "validation", "test"), help="only this part of the cube")
    options.add_json_option(parser)
    options.add_label_options(parser)


def run(as_json: bool, **arguments: Any) -> None:
    from hsiscale.analysis.metrics import describe_confusion, describe_scores

    figures = hsiscale.evaluate(**arguments)
    if as_json:
        print(json.dumps(figures))
    else:
        print(describe_confusion(figures), describe_scores(figures), sep="\n\n")
