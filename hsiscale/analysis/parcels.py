"""Parcels: named polygons, each with the crops that were declared for it."""

import re
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from hsiscale.analysis.ground import areas_m2
from hsiscale.analysis.regridding import transform_of
from hsiscale.formats.overlay import grid_bounds
from hsiscale.formats.tables import listed, tidy
from hsiscale.formats.vectors import Features, read_features
from hsiscale.formats.vectors.features import match_field
from hsiscale.geodesy import pixel_area_m2
from hsiscale.grid import Grid
from hsiscale.location import Location
from hsiscale.progress import log

# Fields that name a parcel, best first.
_NAME_FIELDS = (
    r"(parcel|field|plot|block)[ _-]?(name|id|no|nr|number|code)?",
    r"name",
    r"id|code|ref",
)


def plain_value(cell: Any) -> str | int | None:
    """An attribute as a whole number or tidy text, or None if it is empty."""
    if isinstance(cell, int | float) and not isinstance(cell, bool) and cell % 1 == 0:
        return int(cell)
    if cell is None or cell != cell:
        return None
    return tidy(str(cell).encode(errors="replace").decode()) or None


def in_pixels(on_map: NDArray[np.object_], grid: Grid) -> NDArray[np.object_]:
    to_pixels = ~transform_of(grid)
    return shapely.transform(on_map, lambda x, y: to_pixels @ (x, y), interleaved=False)


@dataclass(frozen=True, eq=False)
class Parcels:
    """One feature for each parcel. `declared` is None unless a field was named for it."""

    features: Features
    names: list[str | int]
    declared: list[list[str | int]] | None = None
    _trees: dict[str | None, shapely.STRtree] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.names)

    def only(self, names: Container[str | int]) -> "Parcels":
        places = [place for place, name in enumerate(self.names) if name in names]
        features = replace(self.features, geometries=self.features.geometries[places])
        declared = self.declared and [self.declared[place] for place in places]
        return Parcels(features, [self.names[place] for place in places], declared)

    def near(self, grid: Grid, scene_name: str) -> tuple[NDArray[np.intp], NDArray[np.object_]]:
        """The places of the parcels around a grid, and those in its (column, row) coordinates."""
        tree = self._tree(grid, scene_name)
        places = np.sort(tree.query(shapely.box(*grid_bounds(grid))))
        return places, in_pixels(tree.geometries[places], grid)

    def areas(self, grid: Grid, scene_name: str) -> NDArray[np.float64]:
        """In m², or in the pixels of a grid whose ground size is unknown."""
        if self.features.crs_wkt and grid.crs_wkt:
            return areas_m2(self.features.geometries, self.features.crs_wkt)
        on_map = self._tree(grid, scene_name).geometries
        if grid.crs_wkt:
            return areas_m2(on_map, grid.crs_wkt)
        return shapely.area(in_pixels(on_map, grid)) * (pixel_area_m2(grid, 0, 0) or 1)

    def _tree(self, grid: Grid, scene_name: str) -> shapely.STRtree:
        if grid.crs_wkt is None or grid.crs_wkt not in self._trees:
            self._trees[grid.crs_wkt] = shapely.STRtree(self.features.on_map(grid, scene_name))
        return self._trees[grid.crs_wkt]


def read_parcels(
    location: Location,
    name_field: str | None = None,
    declared_field: str | None = None,
    layer: str | None = None,
) -> Parcels:
    """Polygons that share a name are one parcel. Those with none are named by their place."""
    features = read_features(location, "polygons", layer, name_field or declared_field)
    for note in features.notes:
        log.info("%s", note)
    if name_field is not None:
        name_field = features.field(name_field, "--parcel-field")
    elif (name_field := _name_field(features, declared_field)) is not None:
        log.info("%s: took the parcels' names from the field %r.", location.name, name_field)
    else:
        log.info("%s: numbered the parcels. Name them with --parcel-field.", location.name)
    members: dict[str | int, list[int]] = defaultdict(list)
    for place in range(len(features)):
        name = None if name_field is None else plain_value(features.columns[name_field][place])
        members[f"polygon {place + 1}" if name is None else name].append(place)
    if shared := [name for name, places in members.items() if len(places) > 1]:
        log.info("%s: joined the polygons that are each named %s.", location.name, listed(shared))
    parts = [features.geometries[places] for places in members.values()]
    joined = np.array([shapely.union_all(each) if len(each) > 1 else each[0] for each in parts])
    parcels = Parcels(replace(features, geometries=joined, columns={}), list(members))
    if declared_field is None:
        return parcels
    crops = list(map(plain_value, features.columns[features.field(declared_field, "--declared")]))
    stated = (dict.fromkeys(crops[place] for place in places) for places in members.values())
    return replace(parcels, declared=[[c for c in each if c is not None] for each in stated])


def _name_field(features: Features, declared_field: str | None) -> str | None:
    """The field that is named as one for names, or else a file's only one of distinct texts."""
    values = {
        name: filled
        for name, column in features.columns.items()
        if (filled := [each for each in map(plain_value, column) if each is not None])
    }
    values.pop(match_field(declared_field or "", list(values)) or "", None)
    named = [n for pattern in _NAME_FIELDS for n in values if re.fullmatch(pattern, n, re.I)]
    distinct = [name for name, each in values.items() if len(set(each)) == len(features)]
    texts = [name for name in distinct if all(isinstance(each, str) for each in values[name])]
    candidates = [name for name in named if name in distinct] or named
    return candidates[0] if candidates else texts[0] if len(texts) == 1 else None
