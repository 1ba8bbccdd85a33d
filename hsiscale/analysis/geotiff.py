"""A mosaic as Cloud-Optimised GeoTIFFs, with the side files that name its classes in a GIS."""

import contextlib
import errno
import json
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Comment, Element, SubElement, indent, tostring

import numpy as np
import rasterio
import rasterio.shutil
from numpy.typing import NDArray
from rasterio.errors import NotGeoreferencedWarning

from hsiscale.analysis.area_rows import UNFAMILIAR
from hsiscale.analysis.mosaic import Cells, Mosaic, confidence_of, ids_of, is_unfamiliar, number_of
from hsiscale.analysis.regridding import TILE
from hsiscale.analysis.tally import in_threads
from hsiscale.classes import ClassTable, CropClass
from hsiscale.formats.tables import tidy
from hsiscale.grid import Tiling
from hsiscale.inference.tile_map import CONFIDENCE_STEPS
from hsiscale.location import Location
from hsiscale.storage_faults import explained
from hsiscale.store.files import SIGNATURE

_BLOCK = 512
_CACHE_BYTES = 2**27
_SPARE_BYTES = 2**20
_UNFAMILIAR_COLOR = (255, 0, 255, 255)
# A list of category names has an entry for every value up to the largest.
_MOST_CATEGORIES = 2**16
_SUFFIXES = (".confidence.tif", ".unfamiliar.tif")


@dataclass(frozen=True)
class Band:
    """One layer of a mosaic. `values` makes it from cells, with `nodata` where they have none."""

    name: str
    dtype: str
    nodata: int
    values: Callable[[Cells], NDArray[Any]]
    colors: Mapping[int, tuple[int, ...]] | None = None
    scale: float = 1


def geotiff_files(out: Location) -> list[Location]:
    """The crop map, the two layers beside it, and its two side files."""
    beside = [out.stem + suffix for suffix in _SUFFIXES]
    return [out, *(out.parent / n for n in (*beside, f"{out.name}.aux.xml", f"{out.stem}.qml"))]


def write_geotiffs(mosaic: Mosaic, out: Location) -> None:
    """No file appears until all are finished, and the crop map appears last."""
    classes = mosaic.classes
    colors = {each.id: (*each.rgb, 255) for each in classes} if classes.dtype.itemsize < 4 else None
    none = int(np.iinfo(classes.dtype).max)
    bands = [
        Band("crop", classes.dtype.name, none, lambda cells: ids_of(cells, classes), colors),
        Band("confidence", "uint8", 255, confidence_of, scale=1 / CONFIDENCE_STEPS),
        Band(UNFAMILIAR, "uint8", 255, _unfamiliar, {0: (255,) * 4, 1: _UNFAMILIAR_COLOR}),
    ]
    with contextlib.ExitStack() as stack:
        *rasters, names, style = (
            stack.enter_context(f.written_locally()) for f in geotiff_files(out)
        )
        with scratch_rasters(mosaic, bands) as drafts:
            require_room(rasters[0].parent, 3 * sum(each.stat().st_size for each in drafts))
            list(in_threads(_as_cog, zip(drafts, rasters, strict=True)))
        names.write_bytes(_xml(_category_names(classes)))
        style.write_bytes(_xml(_qgis_style(classes)))


@contextlib.contextmanager
def scratch_rasters(mosaic: Mosaic, bands: Sequence[Band], halo: int = 0) -> Iterator[list[Path]]:
    """Each band as a temporary tiled GeoTIFF, for GDAL to stream from.

    A band's `values` sees `halo` pixels around each tile.
    """
    layout = mosaic.on(mosaic.grid)
    windows = filter(layout.covers, Tiling(mosaic.grid.window, TILE))

    def layers(window: Any) -> tuple[Any, list[NDArray[Any]]]:
        cells, core = layout.read(window.grown(halo)), window.within(window.grown(halo))
        return window, [band.values(cells)[core] for band in bands]

    with (
        tempfile.TemporaryDirectory(prefix="hsiscale-") as folder,
        rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES, GDAL_PAM_ENABLED=False),
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
    ):
        paths = [Path(folder, f"{band.name}.tif") for band in bands]
        with contextlib.ExitStack() as stack:
            require_room(Path(folder))
            stack.callback(require_room, Path(folder))
            files = [
                stack.enter_context(_create(path, mosaic, band))
                for path, band in zip(paths, bands, strict=True)
            ]
            for window, arrays in in_threads(layers, windows):
                require_room(Path(folder))
                place = rasterio.windows.Window.from_slices(*window.slices)
                for file, values in zip(files, arrays, strict=True):
                    file.write(values[None], window=place)
        yield paths


def require_room(folder: Path, size: int = 0) -> None:
    """On a full disk GDAL gives no plain error, and it may never finish reading what it wrote."""
    with explained(str(folder)):
        if shutil.disk_usage(folder).free < size + _SPARE_BYTES:
            raise OSError(errno.ENOSPC, "No space left on device")


def _create(path: Path, mosaic: Mosaic, band: Band) -> Any:
    grid = mosaic.grid
    file = rasterio.open(
        path, "w", "GTiff", grid.width, grid.height, 1, grid.crs_wkt, grid.transform, band.dtype,
        band.nodata, tiled=True, blockxsize=_BLOCK, blockysize=_BLOCK, compress="zstd",
        zstd_level=1, sparse_ok=True, bigtiff="if_safer",
    )  # fmt: skip
    file.descriptions, file.scales = [band.name], [band.scale]
    file.update_tags(TIFFTAG_SOFTWARE=SIGNATURE, **({"DATE": mosaic.date} if mosaic.date else {}))
    if band.name == "crop":
        names = {each.id: each.name for each in mosaic.classes}
        file.update_tags(CLASS_NAMES=json.dumps(names, ensure_ascii=False))
    if band.colors:
        file.write_colormap(1, band.colors)
    return file


def _as_cog(paths: tuple[Path, Path]) -> None:
    # Nearest neighbour can invent no class. Every GIS reads Deflate.
    rasterio.shutil.copy(
        *paths, driver="COG", blocksize=_BLOCK, compress="deflate", level=1, resampling="nearest",
        bigtiff="if_safer",
    )  # fmt: skip


def _unfamiliar(cells: Cells) -> NDArray[np.uint8]:
    values = is_unfamiliar(cells).view(np.uint8)
    values[number_of(cells) == 0] = 255
    return values


def _label(crop: CropClass) -> str:
    """XML has no way to write a control character."""
    return tidy(crop.name)


def _category_names(classes: ClassTable) -> Element:
    """GDAL's side file, whose names and attribute table any GIS built on it shows."""
    root = Element("PAMDataset")
    # QGIS has GDAL save this file again with statistics, which keeps metadata but no comment.
    SubElement(SubElement(root, "Metadata"), "MDI", key="GENERATOR").text = SIGNATURE
    band = SubElement(root, "PAMRasterBand", band="1")
    if (count := int(classes.ids.max(initial=0)) + 1) <= _MOST_CATEGORIES:
        categories = SubElement(band, "CategoryNames")
        for value in range(count):
            name = _label(classes[value]) if value in classes else ""
            SubElement(categories, "Category").text = name
    table = SubElement(band, "GDALRasterAttributeTable", tableType="thematic")
    # GDAL's codes: types 0 integer, 1 real, 2 text; uses 5 value, 2 name, 6 to 8 colour.
    fields = [("Value", 1, 5), ("Class", 2, 2), ("Red", 0, 6), ("Green", 0, 7), ("Blue", 0, 8)]
    for index, facts in enumerate(fields):
        field = SubElement(table, "FieldDefn", index=str(index))
        for tag, fact in zip(("Name", "Type", "Usage"), facts, strict=True):
            SubElement(field, tag).text = str(fact)
    for index, each in enumerate(classes):
        row = SubElement(table, "Row", index=str(index))
        for cell in (each.id, _label(each), *each.rgb):
            SubElement(row, "F").text = str(cell)
    return root


def _qgis_style(classes: ClassTable) -> Element:
    """Without it, QGIS lists every entry of the colour table in its legend."""
    root = Element("qgis", version="3.28.0", styleCategories="Symbology")
    root.append(Comment(SIGNATURE))
    renderer = SubElement(
        SubElement(root, "pipe"), "rasterrenderer", type="paletted", band="1", opacity="1"
    )
    palette = SubElement(renderer, "colorPalette")
    for each in classes:
        entry = {"value": str(each.id), "color": each.color, "alpha": "255", "label": _label(each)}
        SubElement(palette, "paletteEntry", entry)
    return root


def _xml(root: Element) -> bytes:
    indent(root)
    return tostring(root, "utf-8")
