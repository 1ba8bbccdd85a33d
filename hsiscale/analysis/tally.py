"""Measuring a mosaic's ground, whole or zone by zone, in flat memory.

Each strip is counted on its own pixels, where it wins, so no map is resampled to be measured. A
pixel belongs to the zone that holds its centre. The counts are then scaled to the exact area
that the strips cover of the zone, which makes up for pixels that an edge cuts.
"""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import shapely
from numpy.typing import NDArray

from hsiscale.analysis.ground import PixelAreas
from hsiscale.analysis.mosaic import Cells, Layout, Mosaic, confidence_of, kind_of
from hsiscale.analysis.regridding import TILE, outline, window_around
from hsiscale.classes import NO_CLASS
from hsiscale.formats.labels.burning import BurntPolygons
from hsiscale.grid import Grid, Tiling, Window
from hsiscale.inference.tile_map import CONFIDENCE_STEPS

T = TypeVar("T")
R = TypeVar("R")
# For a grid and its name: the places of the zones near it, and those zones in its pixels.
Zones = Callable[[Grid, str], tuple[NDArray[np.intp], NDArray[np.object_]]]

# Each holds a tile, so this bounds memory too.
_THREADS = min(os.cpu_count() or 1, 4)


def in_threads(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """As `map`, with only a few results held at once."""
    with ThreadPoolExecutor(_THREADS) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > _THREADS:
                yield pending.popleft().result()
        yield from (each.result() for each in pending)


class Kind(NamedTuple):
    """`number` is a class's index plus one, and 0 for no data."""

    number: int
    unfamiliar: bool
    review: bool


@dataclass(frozen=True)
class Amount:
    """`area` is in m², or in pixels. `weighted` is the sum of area times confidence."""

    pixels: int = 0
    area: float = 0.0
    weighted: float = 0.0

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(
            self.pixels + other.pixels, self.area + other.area, self.weighted + other.weighted
        )

    @property
    def confidence(self) -> float | None:
        return self.weighted / self.area if self.area else None


@dataclass
class Tally:
    """One zone's ground. `covered` is its area within the strips, no data included."""

    amounts: dict[Kind, Amount] = field(default_factory=lambda: defaultdict(Amount))
    covered: float = 0.0

    def add(self, amounts: dict[Kind, Amount]) -> None:
        for kind, amount in amounts.items():
            self.amounts[kind] += amount

    def scaled_to(self, area: float) -> dict[Kind, Amount]:
        counted = sum(each.area for each in self.amounts.values())
        return {
            kind: Amount(each.pixels, each.area * area / counted, each.weighted * area / counted)
            for kind, each in self.amounts.items()
        }


@dataclass(frozen=True, eq=False)
class OwnGround:
    """The ground that one strip wins. `mosaic` holds it and the strips that it may overlap."""

    mosaic: Mosaic
    place: int

    @property
    def name(self) -> str:
        return self.mosaic.strips[self.place].name

    @property
    def grid(self) -> Grid:
        return self.mosaic.strips[self.place].grid

    @cached_property
    def layout(self) -> Layout:
        return self.mosaic.on(self.grid)

    @cached_property
    def areas(self) -> PixelAreas:
        return PixelAreas(self.grid)

    @cached_property
    def footprint(self) -> shapely.Geometry:
        """The part of the strip that no later one covers. All of these make up the mosaic."""
        later = [outline(each.grid, self.grid) for each in self.mosaic.strips[self.place + 1 :]]
        own = shapely.box(0, 0, self.grid.width, self.grid.height)
        return own.difference(shapely.union_all([each for each in later if own.intersects(each)]))

    def read(self, window: Window) -> Cells:
        """Cells are 0 where another strip wins."""
        cells, winner = self.layout.contest(window)
        return cells if isinstance(winner, int) else cells * (winner == self.place)


def own_grounds(mosaic: Mosaic) -> list[OwnGround]:
    strips = mosaic.strips
    edges = np.array([outline(each.grid, strips[0].grid) for each in strips])
    tree, unplaced = shapely.STRtree(edges), np.flatnonzero(shapely.is_empty(edges)).tolist()
    grounds = []
    for place, edge in enumerate(edges):
        near = sorted({place, *tree.query(edge).tolist(), *unplaced})
        grounds.append(
            OwnGround(replace(mosaic, strips=[strips[i] for i in near]), near.index(place))
        )
    return grounds


def tally_whole(mosaic: Mosaic) -> dict[Kind, Amount]:
    tally = Tally()
    for ground in own_grounds(mosaic):
        tally.covered += ground.areas.of_polygons(np.array([ground.footprint]))[0]
        for amounts in in_threads(partial(_whole_tile, ground), Tiling(ground.grid.window, TILE)):
            tally.add(amounts)
    return tally.scaled_to(tally.covered) if len(mosaic.strips) > 1 else dict(tally.amounts)


def tally_zones(mosaic: Mosaic, zones: Zones) -> dict[int, Tally]:
    """The tally of each zone that the strips reach, from its own chunks. Zones may overlap."""
    tallies: dict[int, Tally] = defaultdict(Tally)
    witnesses = {}
    for ground in own_grounds(mosaic):
        places, polygons = zones(ground.grid, ground.name)
        covered = polygons.copy()
        cut = ~shapely.contains(ground.footprint, polygons)
        covered[cut] = shapely.intersection(polygons[cut], ground.footprint)
        tiles = defaultdict(list)
        for place, polygon, part, area in zip(
            places.tolist(), polygons, covered, ground.areas.of_polygons(covered), strict=True
        ):
            if area > 0:
                tallies[place].covered += area
                witnesses[place] = ground, part
            for window in Tiling(window_around(polygon.bounds) & ground.grid.window, TILE):
                tiles[window.aligned(TILE)].append((place, polygon, window))
        for counted in in_threads(partial(_zones_in_tile, ground), tiles.values()):
            for place, amounts in counted:
                tallies[place].add(amounts)
    for place, (ground, part) in witnesses.items():
        if not tallies[place].amounts:  # too small to hold a pixel's centre
            point = part.representative_point()
            pixel = Window(int(point.y), int(point.x), 1, 1)
            tallies[place].add(count(ground.layout.read(pixel), 1.0))
    return {place: tally for place, tally in tallies.items() if place in witnesses}


def burn(polygon: shapely.Geometry, window: Window) -> NDArray[np.bool_]:
    """The pixels whose centres a polygon holds."""
    burnt = BurntPolygons(np.array([polygon]), np.zeros(1, np.uint32), window)
    return burnt.read(window).ids != NO_CLASS


def count(cells: Cells, areas: float | NDArray[np.float64]) -> dict[Kind, Amount]:
    """Sum cells by kind. Cells that are 0 are left out."""
    inside = cells != 0
    if not inside.all():
        cells, areas = cells[inside], areas if isinstance(areas, float) else areas[inside]
    kinds, steps = kind_of(cells).ravel().astype(np.intp), confidence_of(cells).ravel()
    pixels = np.bincount(kinds)
    area: NDArray[Any]
    weighted: NDArray[Any]
    if isinstance(areas, float):
        area, weighted = pixels * areas, np.bincount(kinds, steps) * areas
    else:
        area, weighted = (np.bincount(kinds, areas.ravel() * by) for by in (1, steps))
    return {
        Kind(kind >> 2, not kind & 1, not kind & 2): Amount(
            int(pixels[kind]), float(area[kind]), float(weighted[kind]) / CONFIDENCE_STEPS
        )
        for kind in np.flatnonzero(pixels).tolist()
    }


def _whole_tile(ground: OwnGround, window: Window) -> dict[Kind, Amount]:
    return count(ground.read(window), ground.areas.within(window))


def _zones_in_tile(
    ground: OwnGround, zones: list[tuple[int, shapely.Geometry, Window]]
) -> list[tuple[int, dict[Kind, Amount]]]:
    edges = np.array([(each.col, each.row, each.right, each.bottom) for *_, each in zones])
    needed = window_around((*edges[:, :2].min(axis=0), *edges[:, 2:].max(axis=0)))
    cells, counted = None, []
    for place, polygon, window in zones:
        if (inside := burn(polygon, window)).any():
            cells = ground.read(needed) if cells is None else cells
            areas = ground.areas.within(window)
            own_areas = areas if isinstance(areas, float) else areas[inside]
            counted.append((place, count(cells[window.within(needed)][inside], own_areas)))
    return counted
