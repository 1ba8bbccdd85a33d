"""Hectares with error bars, from a stratified random sample of reference points.

The estimators are those of Olofsson et al. (2014), Remote Sensing of Environment 148, 42–57. The
*strata* are the map's classes, and its unfamiliar ground as one more.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from hsiscale.analysis.area_rows import UNFAMILIAR, Row, find_class, heading, whole_rows
from hsiscale.analysis.mosaic import Cells, Mosaic, is_unfamiliar, number_of
from hsiscale.analysis.parcels import plain_value
from hsiscale.analysis.regridding import TILE, reprojection, transform_of
from hsiscale.analysis.tally import OwnGround, in_threads, own_grounds
from hsiscale.classes import name_key
from hsiscale.errors import InputError
from hsiscale.formats.labels.base import means_no_class
from hsiscale.formats.overlay import LON_LAT
from hsiscale.formats.tables import listed
from hsiscale.formats.vectors import Features
from hsiscale.grid import Tiling, Window
from hsiscale.progress import log

Z_95 = 1.96
# With fewer points in a stratum, its variance is unknown.
FEWEST_POINTS = 2
_POINTS_FOR_RARE_STRATA = 30


@dataclass(frozen=True)
class Strata:
    """Stratum 0 is no data, then come the classes, and last unfamiliar ground."""

    mosaic: Mosaic
    include_unfamiliar: bool

    @property
    def names(self) -> list[str]:
        return ["", *(each.name for each in self.mosaic.classes), UNFAMILIAR]

    def of(self, cells: Cells) -> NDArray[np.uint16]:
        strata = number_of(cells)
        if not self.include_unfamiliar:
            strata[is_unfamiliar(cells)] = len(self.names) - 1
        return strata


def allocate(areas: NDArray[np.float64], points: int) -> NDArray[np.int64]:
    """Share points among strata by area, after giving each enough for an interval of its own."""
    present = areas > 0
    if points < FEWEST_POINTS * present.sum():
        raise InputError(
            f"--points is {points}, but the map has {present.sum()} kinds of ground. "
            f"Give at least {FEWEST_POINTS * present.sum()}, and better {_POINTS_FOR_RARE_STRATA} "
            "for each kind."
        )
    least = max(min(_POINTS_FOR_RARE_STRATA, points // 2 // present.sum()), FEWEST_POINTS)
    edges = np.round(np.cumsum(areas) / areas.sum() * (points - least * present.sum()))
    return least * present + np.diff(edges, prepend=0).astype(np.int64)


def draw_points(strata: Strata, points: int, seed: int) -> list[tuple[float, float, str]]:
    """Longitude, latitude and stratum of pixel centres, drawn at random within each stratum.

    They are shuffled, so that a visit that stops early still leaves a random sample.
    """
    tiles = [(g, w) for g in own_grounds(strata.mosaic) for w in Tiling(g.grid.window, TILE)]
    pixels, areas = np.array(list(in_threads(partial(_measure, strata), tiles))).transpose(1, 2, 0)
    if not areas.any():
        raise InputError(f"{strata.mosaic.name} has no mapped pixel to visit. Choose another map.")
    random = np.random.default_rng(seed)
    wanted = np.minimum(allocate(areas.sum(axis=1), points), pixels.sum(axis=1))
    draws = np.zeros(areas.shape, np.int64)
    # A tile that is drawn more often than it has pixels passes the rest on.
    while (short := wanted - draws.sum(axis=1)).any():
        for stratum in np.flatnonzero(short):
            odds = areas[stratum] * (draws[stratum] < pixels[stratum])
            more = random.multinomial(int(short[stratum]), odds / odds.sum())
            draws[stratum] = np.minimum(draws[stratum] + more, pixels[stratum])
    drawn = [
        point
        for tile in np.flatnonzero(draws.any(axis=0))
        for point in _draw_in_tile(strata, *tiles[tile], draws[:, tile], random)
    ]
    return [drawn[place] for place in random.permutation(len(drawn))]


def _measure(strata: Strata, tile: tuple[OwnGround, Window]) -> NDArray[np.float64]:
    ground, window = tile
    found, size = strata.of(ground.read(window)).ravel(), len(strata.names)
    pixels, areas = np.bincount(found, minlength=size), ground.areas.within(window)
    area = pixels * areas if isinstance(areas, float) else np.bincount(found, areas.ravel(), size)
    return np.array([pixels, area]) * (np.arange(size) > 0)


def _draw_in_tile(
    strata: Strata,
    ground: OwnGround,
    window: Window,
    draws: NDArray[np.int64],
    random: np.random.Generator,
) -> Iterator[tuple[float, float, str]]:
    found = strata.of(ground.read(window))
    transformer = reprojection(ground.grid.crs_wkt, LON_LAT)
    for stratum in np.flatnonzero(draws):
        chosen = random.choice(np.flatnonzero(found == stratum), draws[stratum], replace=False)
        for row, col in zip(*np.divmod(chosen, window.width), strict=True):
            x, y = transform_of(ground.grid.part(window)) @ (col + 0.5, row + 0.5)
            lon, lat = transformer.transform(x, y) if transformer else (x, y)
            yield float(lon), float(lat), strata.names[stratum]


def estimate(counts: NDArray[Any], mapped: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
    """Areas and accuracies, each with the half-width of its 95% interval as `NAME_95`.

    `counts` is square, as (stratum, true class), and `mapped` is each stratum's area. What is
    undefined is NaN.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        points = counts.sum(axis=1, keepdims=True)
        shares = counts / points
        spread = shares * (1 - shares) / (points - 1)
        areas = np.nan_to_num(mapped[:, None] * shares)
        variances = np.nan_to_num(mapped[:, None] ** 2 * spread)
        area, variance, own = areas.sum(axis=0), variances.sum(axis=0), variances.diagonal()
        producers = areas.diagonal() / area
        missed = (1 - producers) ** 2 * own + producers**2 * (variance - own)
        figures = {
            "hectares": (area, variance),
            "users_accuracy": (shares.diagonal(), spread.diagonal()),
            "producers_accuracy": (producers, missed / area**2),
            "overall_accuracy": (areas.trace() / mapped.sum(), own.sum() / mapped.sum() ** 2),
        }
        return {
            key: np.broadcast_to(values, area.shape)
            for name, (value, squared) in figures.items()
            for key, values in ((name, value), (f"{name}_95", Z_95 * np.sqrt(squared)))
        }


def estimate_rows(strata: Strata, points: Features, field: str) -> list[Row]:
    """A row for each stratum, and for each thing seen on the ground that is no class of the map."""
    mosaic, names = strata.mosaic, strata.names
    ids: list[int | None] = [None, *mosaic.classes.ids.tolist(), None]
    whole = whole_rows(mosaic, strata.include_unfamiliar)
    mapped = {len(ids) - 1 if r["class_id"] is None else ids.index(r["class_id"]): r for r in whole}
    pairs: Counter[tuple[int, int]] = Counter()
    others: dict[str, int] = {}
    for stratum, seen in _visits(strata, points, field):
        if (known := find_class(mosaic.classes, seen)) is not None:
            # Two ids may share a name, and then the map's is as good as any.
            alike = ids[stratum] is not None and name_key(names[stratum]) == name_key(str(seen))
            pairs[stratum, stratum if alike else ids.index(known.id)] += 1
            continue
        if others.setdefault(name_key(str(seen)), len(names)) == len(names):
            names, ids = [*names, str(seen)], [*ids, None]
        pairs[stratum, others[name_key(str(seen))]] += 1
    if others:
        strange = listed([names[each] for each in others.values()])
        log.info(
            "%s: %s is no class of the map, and has its own row.", points.location.name, strange
        )
    counts = np.zeros((len(names), len(names)), np.int64)
    counts[tuple(np.transpose(list(pairs)))] = list(pairs.values())
    # A stratum of a single pixel is known for certain after one visit.
    if few := [
        names[i] for i, r in mapped.items() if counts[i].sum() < min(FEWEST_POINTS, r["pixels"])
    ]:
        raise InputError(
            f"{points.location} has fewer than {FEWEST_POINTS} visited points on ground mapped as "
            f"{listed(few)}, so no interval can be given. Visit those of `hsiscale sample`."
        )
    hectares = np.array([mapped.get(i, {}).get("hectares", 0) for i in range(len(names))], float)
    figures = estimate(counts, hectares)
    return [
        heading(mosaic)
        | {"parcel": None, "class_id": ids[i], "class_name": names[i]}
        | {key: None if np.isnan(each[i]) else float(each[i]) for key, each in figures.items()}
        | {"mapped_hectares": float(hectares[i]), "points": int(counts[i].sum())}
        | {"review": any(row["review"] for row in whole)}
        for i in np.flatnonzero(hectares + counts.sum(axis=0))
    ]


def _visits(strata: Strata, points: Features, field: str) -> list[tuple[int, str | int]]:
    """The stratum at each visited point on the map, and what was seen there."""
    seen = list(map(_what_was_seen, points.columns[field]))
    found = np.zeros(len(points), np.uint16)
    for ground in own_grounds(strata.mosaic):
        places = shapely.bounds(shapely.centroid(points.in_pixels(ground.grid, ground.name)))[
            :, 1::-1
        ]
        here = np.flatnonzero(((places >= 0) & (places < ground.grid.shape)).all(axis=1))
        pixels = places[here].astype(np.int64)
        for group in _by_tile(pixels):
            corner = pixels[group].min(axis=0)
            window = Window(*corner.tolist(), *(pixels[group].max(axis=0) - corner + 1).tolist())
            rows, cols = (pixels[group] - corner).T
            cells, winner = ground.layout.contest(window)
            # A point that lies between two grids' pixels may be won by neither.
            counts = np.broadcast_to(winner, window.shape)[rows, cols] == ground.place
            counts |= found[here[group]] == 0
            found[here[group][counts]] = strata.of(cells[rows, cols])[counts]
    visited = [(int(s), each) for s, each in zip(found, seen, strict=True) if each is not None]
    on_map = [pair for pair in visited if pair[0]]
    if not on_map:
        raise InputError(
            f"{points.location} has no point on the map with a crop in its field {field!r}. "
            "Fill that in for the points that were visited."
        )
    for skipped, why in (
        (len(seen) - len(visited), f"no {field}"),
        (len(visited) - len(on_map), "no map"),
    ):
        if skipped:
            log.info("%s: left out %d points that have %s.", points.location.name, skipped, why)
    return on_map


def _what_was_seen(cell: Any) -> str | int | None:
    """People mark a point that they could not reach with n/a, ? or a dash, which are no crops."""
    seen = plain_value(cell)
    is_blank = isinstance(seen, str) and (means_no_class(seen) or not any(map(str.isalnum, seen)))
    return None if is_blank else seen


def _by_tile(pixels: NDArray[np.int64]) -> Sequence[NDArray[np.intp]]:
    tiles, tile_of = np.unique(pixels // TILE, axis=0, return_inverse=True)
    return [np.flatnonzero(tile_of == each) for each in range(len(tiles))]
