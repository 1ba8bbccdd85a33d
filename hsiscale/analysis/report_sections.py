"""What a report says about one site: its latest map, its hectares, its parcels and its season."""

import base64
import io
import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image

from hsiscale.analysis.area_rows import Row, flight_of, is_mapped, parcel_rows, whole_rows
from hsiscale.analysis.map_view import MapView, scale_bar, view_grid
from hsiscale.analysis.mosaic import Mosaic
from hsiscale.analysis.parcels import Parcels
from hsiscale.analysis.regridding import common_grid, outline
from hsiscale.grid import Grid
from hsiscale.inference.tile_map import CONFIDENCE_STEPS

_MAP_PIXELS, _SMALL_MAP_PIXELS = 1200, 400
_MOST_LABELS = 40
# From doubtful to sure. Lightness alone tells them apart, in print and for colour-blind readers.
CONFIDENCE_COLORS = ("#7f1d1d", "#d9531e", "#f2a93b", "#f7e9a8")


@dataclass(frozen=True)
class Contents:
    """What to put in. A client's report names no file."""

    parcels: Parcels | None = None
    include_unfamiliar: bool = False
    for_client: bool = False


def site_section(mosaics: Sequence[Mosaic], contents: Contents) -> dict[str, Any]:
    """For the template. `mosaics` are one site's, from the earliest to the latest."""
    placed = [each for each in mosaics if each.georeferenced]
    latest = (placed or mosaics)[-1]
    totals = {each: whole_rows(each, contents.include_unfamiliar) for each in mosaics}
    rows = []
    if contents.parcels is not None and placed:
        rows = parcel_rows(placed, contents.parcels, contents.include_unfamiliar, only_reached=True)
    by_flight = [list(each) for _, each in itertools.groupby(rows, flight_of)]
    by_parcel = [
        [list(r) for _, r in itertools.groupby(each, lambda r: r["parcel"])] for each in by_flight
    ]
    view = MapView.of(latest, view_grid(latest.grid, _MAP_PIXELS))
    return {
        "name": latest.site,
        "latest": latest,
        "colors": {each.id: each.color for each in latest.classes},
        "map": _layers(view) | _outlines(view.grid, contents.parcels if rows else None, rows),
        "totals": totals[latest],
        "largest": max(
            (row["hectares"] or 0 for each in totals.values() for row in each), default=0
        ),
        "parcels": _parcels(by_parcel),
        "largest_parcel": max((row["parcel_hectares"] for row in rows), default=0),
        "parcel_dates": placed if len(placed) > 1 else [],
        "parcels_missed": contents.parcels is not None and not rows,
        "season": _season(totals) if len(mosaics) > 1 else None,
        "verdicts": _verdicts(latest, contents.for_client),
        "models": _models(latest),
    }


def _inline(image: Image.Image, kind: str, **options: Any) -> str:
    data = io.BytesIO()
    image.save(data, kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}"


def _crop_picture(view: MapView) -> str:
    return _inline(Image.fromarray(view.crops()), "png")


def _layers(view: MapView) -> dict[str, Any]:
    stops = np.array([list(bytes.fromhex(each[1:])) for each in CONFIDENCE_COLORS])
    places = np.linspace(0, CONFIDENCE_STEPS, len(stops))
    ramp = np.transpose([np.interp(np.arange(256), places, channel) for channel in stops.T])
    colors: NDArray[np.uint8] = ramp.astype(np.uint8)[view.confidence()]
    opacity = view.mapped.view(np.uint8) * np.uint8(255)
    return {
        "width": view.grid.width,
        "height": view.grid.height,
        "true_color": _inline(Image.fromarray(view.true_color()), "webp", quality=80, method=1),
        "crops": _crop_picture(view),
        "confidence": _inline(Image.fromarray(np.dstack([colors, opacity])), "webp", method=1),
        "scale": scale_bar(view.grid),
        "north": view.grid.georeferenced,
    }


def _outlines(grid: Grid, parcels: Parcels | None, rows: list[Row]) -> dict[str, Any]:
    """The listed parcels as one SVG path, and their names if there are few."""
    if parcels is None:
        return {"outlines": "", "labels": []}
    listed = {row["parcel"] for row in rows}
    places, polygons = parcels.near(grid, "The map")
    names = [parcels.names[place] for place in places]
    shown = [(name, each) for name, each in zip(names, polygons, strict=True) if name in listed]
    rings = shapely.get_rings(shapely.get_parts([each.simplify(0.5) for _, each in shown] or None))
    paths = ("M" + " ".join(f"{x:.1f} {y:.1f}" for x, y in ring.coords) + "Z" for ring in rings)
    frame = shapely.box(0, 0, grid.width, grid.height)
    labelled = shown if len(shown) <= _MOST_LABELS else []
    points = [(name, (each & frame).representative_point()) for name, each in labelled]
    labels = [
        (name, at.x / grid.width, at.y / grid.height) for name, at in points if not at.is_empty
    ]
    return {"outlines": "".join(paths), "labels": labels}


def _parcels(by_flight: list[list[list[Row]]]) -> list[dict[str, Any]]:
    """Each parcel as the latest flight that mapped it saw it, and its main crop on every date."""
    parcels = []
    for history in zip(*by_flight, strict=True):
        rows = next(each for each in reversed(history) if any(map(is_mapped, each)))
        review = any(row["review"] for row in rows)
        parcels.append({**rows[0], "rows": rows, "review": review, "history": history})
    return parcels


def _season(totals: dict[Mosaic, list[Row]]) -> dict[str, Any]:
    grids = [strip.grid for each in totals if each.georeferenced for strip in each.strips]
    shared = view_grid(common_grid(grids), _SMALL_MAP_PIXELS) if grids else None
    flights, crops = [], defaultdict[tuple[int | None, str], dict[int, Row]](dict)
    for place, (mosaic, rows) in enumerate(totals.items()):
        grid = view_grid(mosaic.grid, _SMALL_MAP_PIXELS)
        # One frame lets the eye compare dates, unless a flight would be lost in it.
        if shared and mosaic.georeferenced and outline(grid, shared).length > _SMALL_MAP_PIXELS / 2:
            grid = shared
        review = any(each.review for each in mosaic.strips)
        flights.append((mosaic, _crop_picture(MapView.of(mosaic, grid)), review))
        for row in rows:
            crops[row["class_id"], row["class_name"]][place] = row
    order = sorted(crops, key=lambda key: (key[0] is None, key))
    return {"flights": flights, "crops": [(*key, crops[key]) for key in order]}


def _verdicts(mosaic: Mosaic, for_client: bool) -> list[dict[str, Any]]:
    """Strips that need review come first."""
    verdicts = [
        {
            "strip": f"Strip {number}" if for_client else strip.name,
            "review": strip.review,
            "text": strip.result.drift.get("verdict", "Not compared with the training flights."),
        }
        for number, strip in enumerate(mosaic.strips, start=1)
        if strip.result is not None
    ]
    return sorted(verdicts, key=lambda each: not each["review"])


def _models(mosaic: Mosaic) -> list[dict[str, Any]]:
    models = {s.result.model_fingerprint: s.result.model for s in mosaic.strips if s.result}
    return [
        {
            "fingerprint": fingerprint[:8],
            # A recipe may be named by its file's path, with either kind of slash.
            "recipe": PureWindowsPath(model.get("recipe") or "").name,
            "validation": model.get("validation"),
        }
        for fingerprint, model in models.items()
    ]
