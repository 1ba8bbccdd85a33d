"""Files beside a GeoTIFF or PNG that say what the image itself does not.

Sidecars outlive the image that they were made for. So they only fill gaps, and an .aux.xml that
contradicts its image in anything is ignored as a whole.
"""

import math
from dataclasses import replace
from xml.etree import ElementTree

from affine import Affine

from hsiscale.bands import Bands
from hsiscale.formats import envi, envi_map, limits, placement, vendors, wavelengths
from hsiscale.formats.envi_header import Header, data_files_of, folded, headers_of, namesakes
from hsiscale.formats.raw import reading
from hsiscale.formats.scene import Categories, Request, Scene, without_idle_scaling
from hsiscale.location import Location

_GRID_FACTS = ("transform", "crs_wkt")
_BAND_FACTS = ("wavelengths_nm", "fwhm_nm", "bad", "nodata", "gains", "offsets", "quantity")


class Sidecars:
    def __init__(self, image: Location) -> None:
        self._image, self._siblings = image, namesakes(image)

    def find(self, *names: str) -> Location | None:
        wanted = list(map(folded, names))
        return next((file for file in self._siblings if folded(file.name) in wanted), None)

    def complete(self, scene: Scene, crs_wkt: str | None, request: Request) -> Scene:
        """`crs_wkt` is the image's own CRS, which it may have without a transform."""
        image, extension = self._image, self._image.suffix
        scene = replace(scene, grid=replace(scene.grid, crs_wkt=crs_wkt))
        if aux := self.find(f"{image.name}.aux.xml"):
            scene = _with_aux(scene, aux)
        worlds = (f"{extension[:2]}{extension[-1]}w", f"{extension}w", ".wld")
        world = self.find(*(image.stem + ending for ending in worlds))
        if world and scene.grid.transform is None:
            with reading(world, "a world file", ValueError):
                a, d, b, e, x, y = map(float, _text(world).replace(",", ".").split())
            transform = Affine(a, b, x, d, e, y) @ Affine.translation(-0.5, -0.5)
            scene = _adding(scene, world, {"transform": transform})
        projection = self.find(f"{image.stem}.prj")
        # A Shapefile of the same name would own the .prj.
        unowned = scene.grid.transform and not self.find(f"{image.stem}.shp")
        if projection and unowned and scene.grid.crs_wkt is None:
            wkt = placement.standard_wkt(projection, _text(projection))
            scene = _adding(scene, projection, {"crs_wkt": wkt})
        for location in headers_of(image, self._siblings)[:1]:
            if data_files_of(location, self._siblings) in ([image], [self.find(image.name)]):
                scene = _with_envi_header(scene, location, request)
        grid = scene.grid
        return replace(
            scene, grid=placement.placed(image, grid.shape, grid.transform, grid.crs_wkt)
        )


def _text(location: Location) -> str:
    with location.open() as file:
        return file.read(limits.MAX_HEADER_BYTES).decode("utf-8-sig", errors="replace")


def _known(scene: Scene) -> dict[str, object]:
    return _declared(scene.bands) | {key: getattr(scene.grid, key) for key in _GRID_FACTS}


def _declared(bands: Bands) -> dict[str, object]:
    bands = without_idle_scaling(bands)
    return {key: value for key in _BAND_FACTS if (value := getattr(bands, key)) != ()}


def _adding(scene: Scene, sidecar: Location, facts: dict[str, object]) -> Scene:
    known = _known(scene)
    new: dict = {k: v for k, v in facts.items() if v is not None and known.get(k) is None}
    if not new:
        return scene
    return replace(
        scene,
        files=(*scene.files, sidecar),
        grid=replace(scene.grid, **{key: new[key] for key in _GRID_FACTS if key in new}),
        bands=replace(scene.bands, **{key: new[key] for key in _BAND_FACTS if key in new}),
    )


def _with_envi_header(scene: Scene, location: Location, request: Request) -> Scene:
    """ENVI keeps the wavelengths of a TIFF that it exports in a header of `file type = TIFF`."""
    header = Header.read(location)
    stated = [header.whole(key) for key in ("lines", "samples", "bands")]
    if stated != [*scene.grid.shape, scene.bands.count]:
        name = scene.location.name
        raise header.error(f"its `lines`, `samples` and `bands` are not those of {name}")
    if scene.grid.transform is None:
        with placement.optional(request):
            grid = envi_map.read_grid(header, *scene.grid.shape)
            scene = _adding(scene, location, {key: getattr(grid, key) for key in _GRID_FACTS})
    bands = envi.read_bands(header, Bands(scene.bands.count, scene.bands.dtype), request)
    scene = replace(scene, acquired=scene.acquired or vendors.acquired(header))
    return _naming(_adding(scene, location, _declared(bands)), envi.read_categories(header))


def _with_aux(scene: Scene, aux: Location) -> Scene:
    try:
        root = ElementTree.fromstring(_text(aux))
        facts, categories = _aux_facts(aux, root, scene.bands), _aux_categories(root)
    except (ElementTree.ParseError, ValueError, TypeError) as error:
        return replace(scene, notes=(*scene.notes, f"{aux.name} was ignored: {error}"))
    known = _known(scene)
    if not all(_agree(value, known.get(key)) for key, value in facts.items()):
        note = f"{aux.name} was ignored, because it contradicts the image."
        return replace(scene, notes=(*scene.notes, note))
    scene = _naming(_adding(scene, aux, facts), categories)
    return replace(scene, files=tuple(dict.fromkeys((*scene.files, aux)))) if categories else scene


def _agree(one: object, other: object) -> bool:
    if isinstance(one, Affine) and isinstance(other, Affine):
        return (~other @ one).almost_equals(Affine.identity(), 1e-3)
    if isinstance(one, tuple) and isinstance(other, tuple) and len(one) == len(other):
        return all(map(_agree, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=1e-6) or (math.isnan(one) and math.isnan(other))
    return one is None or other is None or one == other


def _aux_facts(aux: Location, root: ElementTree.Element, bands: Bands) -> dict[str, object]:
    entries = root.findall("PAMRasterBand")

    def numbers(path: str) -> tuple[float, ...] | None:
        texts = [text for entry in entries if (text := entry.findtext(path))]
        return tuple(map(float, texts)) if len(texts) == bands.count else None

    srs, terms = root.findtext("SRS"), root.findtext("GeoTransform")
    nodata = root.findtext("PAMRasterBand/NoDataValue")
    centres = numbers("Metadata/MDI[@key='wavelength']") or ()
    unit = root.findtext(".//MDI[@key='wavelength_units']")
    return {
        "crs_wkt": placement.standard_wkt(aux, srs) if srs else None,
        "transform": Affine.from_gdal(*map(float, terms.split(","))) if terms else None,
        "nodata": float(nodata) if nodata else None,
        "wavelengths_nm": wavelengths.to_nanometres(centres, unit),
        "gains": numbers("Scale"),
        "offsets": numbers("Offset"),
    }


def _aux_categories(root: ElementTree.Element) -> Categories:
    """GDAL keeps class names only here: as a plain list, or as an attribute table."""
    names = root.findall("PAMRasterBand[1]/CategoryNames/Category")
    found: Categories = {value: (name.text, None) for value, name in enumerate(names) if name.text}
    for table in root.findall("PAMRasterBand[1]/GDALRasterAttributeTable"):
        # GDAL's codes for what a column is used as.
        name, value, colour = "2", "5", ("6", "7", "8")
        usages = [column.findtext("Usage") for column in table.findall("FieldDefn")]
        for index, row in enumerate(table.findall("Row") if name in usages else ()):
            cells = dict(zip(usages, (cell.text or "" for cell in row), strict=True))
            levels = [cells.get(usage, "") for usage in colour]
            rgb = f"#{bytes(map(int, levels)).hex()}" if all(map(str.isdecimal, levels)) else None
            found[int(float(cells.get(value, index)))] = (cells[name] or None, rgb)
    return found


def _naming(scene: Scene, categories: Categories) -> Scene:
    merged = dict(scene.categories)
    for value, (name, colour) in categories.items():
        merged[value] = (name, merged.get(value, (None, None))[1] or colour)
    return replace(scene, categories=merged)
