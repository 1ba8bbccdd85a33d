"""Crop maps and hectares from drone hyperspectral flights.

Each function mirrors the command of its name. They load on first use, so importing is quick.
"""

import importlib
from typing import Any

import wrapt

from hsiscale.errors import HsiscaleError, InputError, StorageError
from hsiscale.version import __version__

_HOMES = {
    "demo": "workflows.demo",
    "info": "workflows.info",
    "ingest": "workflows.ingest",
    "label": "workflows.label",
    "train": "workflows.train",
    "segment": "workflows.segment",
    "evaluate": "workflows.evaluate",
    "areas": "workflows.areas",
    "sample": "workflows.sample",
    "export": "workflows.export",
    "report": "workflows.report",
    "open_season": "workflows.season",
    "study": "workflows.study",
    "nightly": "workflows.nightly",
    "status": "workflows.status",
}

__all__ = ["HsiscaleError", "InputError", "StorageError", "__version__"]
__all__ += list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hsiscale' has no attribute {name!r}")
    return getattr(importlib.import_module(f"hsiscale.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


def _accessor(data: Any) -> Any:
    return importlib.import_module("hsiscale.analysis.accessor").Accessor(data)


@wrapt.when_imported("xarray")
def _add_accessor(xarray: Any) -> None:
    if not hasattr(xarray.Dataset, "hsi"):
        xarray.register_dataset_accessor("hsi")(_accessor)
        xarray.register_dataarray_accessor("hsi")(_accessor)
