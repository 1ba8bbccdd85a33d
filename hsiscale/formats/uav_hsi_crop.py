"""UAV-HSI-Crop, whose three scenes are published as patches, and stitched as they are read.

The data set is by B. Niu, Q. Feng, B. Chen, C. Ou, Y. Liu and J. Yang (2022),
doi:10.57760/sciencedb.01898.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from statistics import mode
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hsiscale.bands import Bands
from hsiscale.classes import Split
from hsiscale.errors import InputError
from hsiscale.formats import limits, npy
from hsiscale.formats.scene import Categories, PixelReader, Request, Scene
from hsiscale.grid import PATCH, Grid, Tiling, Window
from hsiscale.location import Location

if TYPE_CHECKING:
    from hsiscale.formats.labels import Labels

AREAS = {"XJM": "area_a", "MJK_N": "area_b_north", "MJK_S": "area_b_south"}
PARTS = {"Train/Training": Split.TRAIN, "Train/Validation": Split.VALIDATION, "Test": Split.TEST}
PIXEL_SIZE_M = 0.1
# By id, from 1, as the data set's users spell them. 0 pads the scenes' edges.
CLASS_NAMES = (
    "SollWeed", "Chin_Cabbage", "Millet", "Leaf_mustard", "Greenbead", "Spinach", "Bok_Choy",
    "Turnip", "Cotton", "Corn", "Carrot", "Sorghum", "Pumpkin", "Kohlrabi", "Scallion",
    "Sweet_potato", "Peanut", "Sesame", "Beans", "Road", "Tobacco", "Herbs", "Cauliflower",
    "Eggplant", "Daikon", "Pepper", "Multiflecte", "Tree", "Okra",
)  # fmt: skip

_NAME = re.compile(rf"({'|'.join(AREAS)})_patch_\d+_(\d{{1,3}})_(\d{{1,3}})\.npy")
_CURE = "Unpack the data set again."

# A patch's row and column, in patches.
_Cell = tuple[int, int]


@dataclass(frozen=True)
class Area:
    name: str
    scene: Scene
    labels: "Labels"
    split: Callable[[Window], NDArray[np.uint8]]


@dataclass(frozen=True)
class _Patch:
    image: Location
    labels: Location
    part: Split


def find_areas(folder: Location) -> list[Area] | None:
    """The areas that have patches, or None if the folder is not laid out as the data set is."""
    patches: dict[str, dict[_Cell, _Patch]] = {code: {} for code in AREAS}
    for path, part in PARTS.items():
        images, labels = (_inside(folder, f"{path}/{kind}") for kind in ("rs", "gt"))
        names = {kind: {each.name for each in kind.children()} for kind in (images, labels)}
        for name in sorted(names[images] | names[labels]):
            if not (match := _NAME.fullmatch(name)):
                continue
            for kind, other in ((images, labels), (labels, images)):
                if name not in names[kind]:
                    raise InputError(f"{kind / name} is missing, though {other} has it. {_CURE}")
            patch = _Patch(images / name, labels / name, part)
            first = patches[match[1]].setdefault((int(match[2]), int(match[3])), patch)
            if first != patch:
                raise InputError(f"{first.image} and {patch.image} are the same ground. {_CURE}")
    return [_area(folder, code, cells) for code, cells in patches.items() if cells] or None


def _inside(folder: Location, path: str) -> Location:
    """The place at this path, in any letter case."""
    for name in path.split("/"):
        alike = (each for each in folder.children() if each.name.lower() == name.lower())
        folder = next(alike, folder / name)
    return folder


def _area(folder: Location, code: str, patches: dict[_Cell, _Patch]) -> Area:
    from hsiscale.formats.labels import LabelOptions
    from hsiscale.formats.labels.rasters import RasterLabels

    rows, cols = (1 + max(along) for along in zip(*patches, strict=True))
    grid = Grid(rows * PATCH, cols * PATCH, pixel_size_m=PIXEL_SIZE_M)
    images = _stitch({cell: _open_image(each.image) for cell, each in patches.items()})
    one_band = Request(single_band=True)
    ids = _stitch({cell: npy.open_file(each.labels, one_band) for cell, each in patches.items()})
    label_files = tuple(each.labels for each in patches.values())
    missing = rows * cols - len(patches)
    pixel_bytes = images.bands.count * np.dtype(images.bands.dtype).itemsize
    scene = Scene(
        location=folder / f"{code}_patch_*.npy",
        files=(*(each.image for each in patches.values()), *label_files),
        format="UAV-HSI-Crop",
        grid=grid,
        bands=images.bands,
        read=images,
        read_shape=limits.read_shape(grid.shape, pixel_bytes),
        notes=(f"{missing} of {rows * cols} patches are missing, and are no data.",)
        * (missing > 0),
    )
    names: Categories = {number: (name, None) for number, name in enumerate(CLASS_NAMES, start=1)}
    raster = Scene(
        scene.location, label_files, scene.format, grid, ids.bands, ids, categories=names
    )
    split = _Parts({cell: each.part for cell, each in patches.items()})
    return Area(AREAS[code], scene, RasterLabels(raster, LabelOptions()), split)


def _open_image(file: Location) -> Scene:
    """Bands come last, unless the shape shows that they come first."""
    scene = npy.open_file(file, Request(band_axis=2))
    if scene.grid.height != scene.grid.width == scene.bands.count == PATCH:
        return npy.open_file(file, Request(band_axis=0))
    return scene


def _stitch(scenes: dict[_Cell, Scene]) -> "_Stitched":
    count = mode(each.bands.count for each in scenes.values())
    for each in scenes.values():
        if (*each.grid.shape, each.bands.count) != (PATCH, PATCH, count):
            raise InputError(
                f"{each.location} is {each.grid.height} × {each.grid.width} × {each.bands.count}, "
                f"but patches beside it should be {PATCH} × {PATCH} × {count}. {_CURE}"
            )
    dtype = np.result_type(*{each.bands.dtype for each in scenes.values()})
    return _Stitched({cell: each.read for cell, each in scenes.items()}, Bands(count, dtype.name))


@dataclass(frozen=True, eq=False)
class _Stitched:
    """Zero where there is no patch, which is no data in an image and unlabelled in labels."""

    readers: dict[_Cell, PixelReader]
    bands: Bands

    def __call__(self, window: Window) -> NDArray[Any]:
        values = np.zeros((*window.shape, self.bands.count), self.bands.dtype)
        for piece in Tiling(window, PATCH):
            if read := self.readers.get((piece.row // PATCH, piece.col // PATCH)):
                in_patch = Window(piece.row % PATCH, piece.col % PATCH, *piece.shape)
                values[piece.within(window)] = read(in_patch)
        return values


@dataclass(frozen=True, eq=False)
class _Parts:
    parts: dict[_Cell, Split]

    def __call__(self, window: Window) -> NDArray[np.uint8]:
        split = np.empty(window.shape, np.uint8)
        for piece in Tiling(window, PATCH):
            cell = piece.row // PATCH, piece.col // PATCH
            split[piece.within(window)] = self.parts.get(cell, Split.NONE)
        return split
