"""Compare the paper's recipes and baselines on labelled cubes.

Writes results.csv, study.html and each run's model into the folder.
"""

from argparse import ArgumentParser
from typing import Any

import hsiscale
from hsiscale.cli import options

EXAMPLE = "hsiscale study june.zarr --out studies/june --recipes default pca-fusion svm"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("cubes", nargs="+", metavar="CUBE", help="a labelled cube, or a folder of cubes")
    add("--out", required=True, metavar="FOLDER", help="the study to write")
    add(
        "--recipes",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="recipes, svm or random-forest (default: all of them, and the sweep)",
    )
    add("--repeats", type=int, default=3, metavar="N", help="seeds for each recipe (default: 3)")
    add("--sweep", metavar="K,K|none", help="components to try pca-fusion with, like 3,5,10,20")
    add(
        "--set",
        dest="settings",
        action="append",
        metavar="[RECIPE.]KEY=VALUE",
        help="change a setting wherever it exists, like epochs=50 or hsi-transunet.repeats=1",
    )
    add(
        "--test-labels",
        metavar="FILE",
        help="labels to test on (default: the cubes' test split, or else held-out blocks)",
    )
    options.add_resolution_option(parser)
    options.add_label_options(parser)
    options.add_engine_options(parser)


def run(**arguments: Any) -> None:
    print(hsiscale.study(**arguments))
