"""Take a real scene, Indian Pines, from ingest to a crop map and a report."""

from argparse import ArgumentParser
from typing import Any

import hsiscale
from hsiscale.cli import options

EXAMPLE = "hsiscale demo"

_QUERY = """\
import xarray as xr
result = xr.open_zarr({path!r})
print(int(((result.crop == 11) & (result.confidence > 0.9)).sum()) * 0.04, "ha of Soybean-mintill")\
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", default="hsiscale-demo", help="where to write")
    options.add_engine_options(parser)
    parser.set_defaults(engine="ray")


def run(**arguments: Any) -> None:
    from hsiscale.analysis.metrics import headline

    outcome = hsiscale.demo(**arguments)
    print(f"\nOn {outcome.validation['split']}:\n{headline(outcome.validation)}")
    print(f"\nPicture: {outcome.picture}\nReport:  {outcome.report}")
    print(f"\nQuery the result in Python:\n\n{_QUERY.format(path=outcome.result)}")
