"""`info`: what was understood of a source, cube, model or result."""

from typing import Any

import numpy as np

from hsiscale.bands import Bands
from hsiscale.classes import ClassTable
from hsiscale.errors import InputError
from hsiscale.grid import PATCH, Grid, Tiling
from hsiscale.location import Location, PathLike
from hsiscale.store.model import read_card
from hsiscale.store.stamp import find_stores, read_stamp
from hsiscale.workflows.labelling import LabelRequest, StripLabels, labels_of_strips
from hsiscale.workflows.resolution import ground_resolution_m
from hsiscale.workflows.strips import Strip, open_source, scene_options

# A source that is not stored yet has its no data counted in at most this many patches.
_PATCHES_TO_COUNT = 64


def info(
    path: PathLike,
    *,
    picture: PathLike | None = None,
    overwrite: bool = False,
    labels: PathLike | None = None,
    class_field: str | None = None,
    classes: PathLike | None = None,
    unlabelled: str | float | None = None,
    layer: str | None = None,
    label_variable: str | None = None,
    wavelengths: PathLike | None = None,
    variable: str | None = None,
    band_axis: int | None = None,
    pixel_size: float | None = None,
    date: str | None = None,
) -> dict[str, Any]:
    """Facts as JSON. For a folder, `strips` holds those of each. `picture` names a PNG to draw."""
    location = Location.of(path)
    stamp = read_stamp(location)
    results = find_stores(location, "result") if location.is_folder() else []
    if results or (stamp is not None and stamp.kind != "cube"):
        if picture is not None or labels is not None:
            raise InputError(f"{location} holds no spectra. Give a cube or a source for a picture.")
        if results:
            facts = [_result_facts(each) for each in results]
            return facts[0] if results == [location] else _folder(location, "results", facts)
        assert stamp is not None
        return _model_facts(location) if stamp.kind == "model" else _about(location, stamp.kind)
    source = open_source(path, scene_options(wavelengths, variable, band_axis, pixel_size, date))
    given = LabelRequest(labels, class_field, classes, unlabelled, layer, label_variable).open()
    overlays = labels_of_strips(source.strips, given)
    inputs = [*source.inputs, *(given.files if given else ())]
    if picture is not None:
        from hsiscale.workflows.overview import draw_overview

        draw_overview(source.strips, overlays, Location.of(picture), inputs, overwrite)
    facts = [_strip_facts(*pair) for pair in zip(source.strips, overlays, strict=True)]
    return _folder(location, "strips", facts) if source.is_folder else facts[0]


def _about(location: Location, kind: str) -> dict[str, Any]:
    return {"path": str(location), "kind": kind}


def _folder(location: Location, of: str, strips: list[dict[str, Any]]) -> dict[str, Any]:
    return {**_about(location, f"folder of {of}"), "strips": strips}


def _strip_facts(strip: Strip, labels: StripLabels | None) -> dict[str, Any]:
    scene, bands = strip.scene, strip.survey.bands
    uniform = bands.gains is not None and len(set(bands.gains)) == 1
    return {
        **_about(scene.location, "source" if strip.cube is None else "cube"),
        "format": scene.format,
        "source": strip.cube and strip.cube.source,
        **_grid_facts(scene.grid),
        **_band_facts(bands),
        "dtype": bands.dtype,
        "quantity": bands.quantity,
        "scale": bands.gains[0] if bands.gains and uniform else None,
        "nodata": bands.to_json()["nodata"],
        "acquired": scene.acquired,
        **_no_data(strip),
        "classes": _class_rows(labels.classes, labels.pixels) if labels else [],
    }


def _no_data(strip: Strip) -> dict[str, Any]:
    grid, bands = strip.scene.grid, strip.survey.bands
    if strip.cube is not None:
        return {"no_data_share": 1 - strip.cube.measured_pixels / grid.window.pixels}
    patches = Tiling(grid.window, PATCH)
    chosen = np.random.default_rng(0).choice(
        len(patches), min(len(patches), _PATCHES_TO_COUNT), replace=False
    )
    masks = [
        bands.measured(bands.good_values(strip.scene.read(patches[i]))) for i in chosen.tolist()
    ]
    share = 1 - sum(int(mask.sum()) for mask in masks) / sum(mask.size for mask in masks)
    return {"no_data_share": share, "no_data_estimated": len(chosen) < len(patches)}


def _model_facts(location: Location) -> dict[str, Any]:
    card = read_card(location)
    training, span = card["training"], card["resolution_m"]
    return {
        **_about(location, "model"),
        **{key: card[key] for key in ("fingerprint", "network", "parameters", "temperature")},
        **{key: value for key, value in training.items() if key not in ("cubes", "pixels")},
        **_band_facts(Bands.from_json(card["bands"])),
        "resolution_m": span and (span[0] * span[1]) ** 0.5,
        "trained_on": [cube["source"] for cube in training["cubes"]],
        "classes": _class_rows(ClassTable.from_json(card["classes"]), training["pixels"]),
    }


def _result_facts(location: Location) -> dict[str, Any]:
    from hsiscale.store.result import Result

    result = Result.open(location)
    plain = (
        "source",
        "acquired",
        "model_fingerprint",
        "mean_confidence",
        "unfamiliar_pixels",
        "drift",
    )
    return {
        **_about(location, "result"),
        **_grid_facts(result.grid),
        **{name: getattr(result, name) for name in plain},
        "no_data_share": 1 - sum(result.pixels) / result.grid.window.pixels,
        "classes": _class_rows(result.classes, result.pixels),
    }


def _grid_facts(grid: Grid) -> dict[str, Any]:
    crs = None
    if grid.crs_wkt is not None:
        from hsiscale.geodesy import crs_name

        crs = crs_name(grid.crs_wkt)
    return {
        "height": grid.height,
        "width": grid.width,
        "crs": crs,
        "transform": grid.to_json()["transform"],
        "resolution_m": ground_resolution_m(grid),
    }


def _band_facts(bands: Bands) -> dict[str, Any]:
    centres = bands.wavelengths_nm
    return {
        "bands": bands.count,
        "wavelength_range_nm": centres and [min(centres), max(centres)],
        "wavelengths_nm": centres and list(centres),
        "bad_bands": list(bands.bad),
    }


def _class_rows(classes: ClassTable, pixels: Any) -> list[dict[str, Any]]:
    return [{**vars(each), "pixels": count} for each, count in zip(classes, pixels, strict=True)]
