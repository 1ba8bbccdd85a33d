"""The one type that every vector format gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import shapely
from numpy.typing import NDArray

from hsiscale.errors import InputError
from hsiscale.formats.overlay import describe_bounds, transformer_onto
from hsiscale.formats.tables import listed
from hsiscale.grid import Grid
from hsiscale.location import Location

Kind = Literal["polygons", "points"]
# One value per feature: text, a number, or None where it is empty.
Columns = dict[str, list[Any]]

_SHAPEFILE_NAME_BYTES = 10


@dataclass(frozen=True)
class Table:
    """A layer as it is stored: geometries may be of any type, flawed or None."""

    geometries: Sequence[Any] | NDArray[np.object_]
    columns: Columns
    crs_wkt: str | None


@dataclass(frozen=True)
class Layer:
    """What is known of a layer before it is read. `may_hold` leaves out the kinds ruled out."""

    name: str
    fields: Sequence[str]
    may_hold: tuple[Kind, ...]
    read: Callable[[], Table]


@dataclass(frozen=True, eq=False)
class Features:
    """Valid, flat, non-empty geometries of one kind, and their attributes.

    `crs_wkt` is None where the file doesn't tell. `notes` say what was repaired or skipped.
    """

    location: Location
    files: tuple[Location, ...]
    geometries: NDArray[np.object_]
    columns: Columns
    crs_wkt: str | None
    notes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.geometries)

    def field(self, wanted: str, flag: str) -> str:
        """The column that a user means by `wanted`, which they gave with the option `flag`."""
        if (found := match_field(wanted, list(self.columns))) is None:
            raise InputError(
                f"{self.location} has no field {wanted!r}. "
                f"Give {flag} one of its fields: {listed(list(self.columns)) or 'it has none'}."
            )
        return found

    def describe_extent(self) -> str:
        return describe_bounds(shapely.total_bounds(self.geometries), self.crs_wkt)

    def on_map(self, grid: Grid, scene_name: str) -> NDArray[np.object_]:
        """The geometries in the grid's CRS, with None for any that has no place in it."""
        transformer = transformer_onto(
            grid, scene_name, self.location, self.crs_wkt, shapely.bounds(self.geometries)
        )
        if transformer is None:
            return self.geometries.copy()
        moved = shapely.transform(self.geometries, _finite(transformer), interleaved=False)
        moved[np.abs(shapely.bounds(moved)).max(axis=1) >= _NOWHERE] = None
        # Moving only the vertices can push one across an edge that it touched.
        return repaired(moved)

    def in_pixels(self, grid: Grid, scene_name: str) -> NDArray[np.object_]:
        """As `on_map`, in the grid's (column, row) coordinates."""
        on_map = self.on_map(grid, scene_name)
        assert grid.transform is not None
        to_pixels = ~grid.transform
        return shapely.transform(on_map, lambda x, y: to_pixels @ (x, y), interleaved=False)


# Stands in for the infinities and NaNs of a failed projection, on which rings would not close.
_NOWHERE = 1e30


def _finite(transformer: Any) -> Callable[..., Any]:
    return lambda x, y: np.where(np.isfinite(xy := transformer.transform(x, y)), xy, _NOWHERE)


def repaired(geometries: NDArray[np.object_]) -> NDArray[np.object_]:
    """Valid geometries. Both lobes of a bow tie stay, and so does ground that two parts share."""
    flawed = ~shapely.is_valid(geometries)
    result = geometries.copy()
    result[flawed] = shapely.make_valid(result[flawed], method="structure", keep_collapsed=False)
    return result


def columns_of(records: Sequence[dict[str, Any]]) -> Columns:
    names = dict.fromkeys(name for record in records for name in record)
    return {name: [record.get(name) for record in records] for name in names}


def match_field(wanted: str, fields: Sequence[str]) -> str | None:
    """Find a field by its exact name, in another letter case, or as a Shapefile cuts it."""
    if wanted in fields:
        return wanted
    cut = wanted.encode(errors="replace")[:_SHAPEFILE_NAME_BYTES].decode(errors="ignore")
    for spelling in (wanted, cut):
        matches = [each for each in fields if each.strip().casefold() == spelling.casefold()]
        # A second name with the same start is cut to eight letters and numbered.
        rival = spelling != wanted and any(each == f"{cut[:8]}_1" for each in fields)
        if len(matches) == 1 and not rival:
            return matches[0]
    return None
