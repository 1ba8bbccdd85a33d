"""Indian Pines, as the tensorly package ships it.

AVIRIS, 12 June 1992. M. F. Baumgardner, L. L. Biehl and D. A. Landgrebe (2015), Purdue University
Research Repository, doi:10.4231/R7RX991C, CC BY 3.0.
"""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsiscale.location import Location
from hsiscale.store.cube import Cube
from hsiscale.store.stamp import read_stamp
from hsiscale.workflows.ingest import ingest

NAME = "demo:indian-pines"
CREDIT = "Indian Pines: Baumgardner, Biehl and Landgrebe, Purdue University (CC BY 3.0)"
PIXEL_SIZE_M = 20
CLASS_NAMES = (
    "Alfalfa", "Corn-notill", "Corn-mintill", "Corn", "Grass-pasture", "Grass-trees",
    "Grass-pasture-mowed", "Hay-windrowed", "Oats", "Soybean-notill", "Soybean-mintill",
    "Soybean-clean", "Wheat", "Woods", "Buildings-Grass-Trees-Drives", "Stone-Steel-Towers",
)  # fmt: skip


def load() -> tuple[NDArray[np.uint16], NDArray[np.uint8], list[float]]:
    """The cube, its labels with 0 for none, and its band centres in nm."""
    from tensorly.datasets import load_indian_pines

    scene = load_indian_pines()
    labels, centres = scene.ticks
    return np.asarray(scene.tensor, np.uint16), np.asarray(labels, np.uint8), list(centres)


def write_files(folder: Location) -> dict[str, Any]:
    """Save the scene as a user's files, and return them as arguments for `ingest`."""
    values, labels, centres = load()
    for name, array in (("indian_pines.npy", values), ("labels.npy", labels)):
        buffer = io.BytesIO()
        np.save(buffer, array)
        (folder / name).write(buffer.getvalue())
    rows = [f"{number},{name}\n" for number, name in enumerate(CLASS_NAMES, start=1)]
    (folder / "classes.csv").write("".join(["id,name\n", *rows]).encode())
    (folder / "wavelengths.txt").write("".join(f"{centre}\n" for centre in centres).encode())
    return {
        "source": folder / "indian_pines.npy",
        "labels": folder / "labels.npy",
        "classes": folder / "classes.csv",
        "wavelengths": folder / "wavelengths.txt",
        "band_axis": 2,
        "pixel_size": PIXEL_SIZE_M,
        "date": "1992-06-12",
    }


def ingest_into(folder: Location) -> Cube:
    cube = folder / "indian_pines.zarr"
    if read_stamp(cube) is None:
        ingest(cube=cube, engine="local", **write_files(folder / "files"))
    return Cube.open(cube)
