"""Indian Pines, as the tensorly package ships it.

AVIRIS, 12 June 1992. M. F. Baumgardner, L. L. Biehl and D. A. Landgrebe (2015), Purdue University
Research Repository, doi:10.4231/R7RX991C, CC BY 3.0.
"""

from dataclasses import replace
from importlib.resources import files
from typing import TYPE_CHECKING

from hsiscale.classes import ClassTable, CropClass
from hsiscale.formats.scene import Scene, SceneOptions
from hsiscale.formats.sources import open_scene
from hsiscale.location import Location

if TYPE_CHECKING:
    from hsiscale.formats.labels import Labels

NAME = "demo:indian-pines"
CREDIT = "Indian Pines: Baumgardner, Biehl and Landgrebe, Purdue University (CC BY 3.0)"
PIXEL_SIZE_M = 20
CLASS_NAMES = (
    "Alfalfa", "Corn-notill", "Corn-mintill", "Corn", "Grass-pasture", "Grass-trees",
    "Grass-pasture-mowed", "Hay-windrowed", "Oats", "Soybean-notill", "Soybean-mintill",
    "Soybean-clean", "Wheat", "Woods", "Buildings-Grass-Trees-Drives", "Stone-Steel-Towers",
)  # fmt: skip


def open_demo_scene() -> tuple[Scene, "Labels"]:
    from tensorly.datasets import load_indian_pines

    from hsiscale.formats.labels import open_labels

    folder = Location.of(str(files("tensorly.datasets") / "data"))
    options = SceneOptions(band_axis=2, pixel_size_m=PIXEL_SIZE_M, date="1992-06-12")
    scene = open_scene(folder / "Indian_pines_corrected.npy", options)
    centres = tuple(map(float, load_indian_pines().ticks[1]))
    labels = open_labels(folder / "Indian_pines_gt.npy")
    labels.classes = ClassTable(CropClass.of(*each) for each in enumerate(CLASS_NAMES, start=1))
    return replace(scene, bands=replace(scene.bands, wavelengths_nm=centres)), labels
