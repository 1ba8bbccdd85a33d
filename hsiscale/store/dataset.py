"""The Zarr metadata that makes written chunks a dataset for xarray and rioxarray."""

import json
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsiscale.errors import InputError
from hsiscale.grid import Grid
from hsiscale.location import Location
from hsiscale.store.chunks import BLOSC_CODEC, BLOSC_LEVEL, ChunkedArray
from hsiscale.store.stamp import ZARR_ROOT, Kind, Stamp, stamp_fields

# A subgroup, which xarray neither shows nor copies, for what is not on the scene's grid.
SUMMARY = "summary"
RECORD = "hsiscale_record"
GRID_MAPPING = "spatial_ref"


class DatasetWriter:
    """Collects a store's metadata and small arrays in memory. `commit` writes them, root last."""

    def __init__(self, location: Location, grid: Grid, reserved: tuple[str, ...] = ()) -> None:
        """`reserved` names arrays that are ours even while the store lacks them."""
        import zarr

        self._location, self._files = location, dict[str, Any]()
        self._root = zarr.create_group(zarr.storage.MemoryStore(self._files), zarr_format=3)
        self._summary = self._root.create_group(SUMMARY)
        self._band_coordinates: list[str] = []
        self._reserved = reserved
        self._placed = grid.transform is not None
        for name, (dimensions, values, attributes) in grid_coordinates(grid).items():
            self._add_values(self._root, name, dimensions, values, attributes)

    def add_band_coordinate(self, name: str, values: NDArray[Any], **attributes: Any) -> None:
        self._add_values(self._root, name, ("band",), values, attributes)
        self._band_coordinates.append(name)

    def add_summary(self, name: str, dimensions: tuple[str, ...], values: NDArray[Any]) -> None:
        self._add_values(self._summary, name, dimensions, values, {})

    def add_image(self, array: ChunkedArray, **attributes: Any) -> None:
        """Describe an array on the scene's grid, whose chunks are already stored."""
        coordinates = list(self._band_coordinates) if len(array.shape) == 3 else []
        if self._placed:
            # With grid_mapping alone, a variable has no CRS unless decode_coords is "all".
            attributes["grid_mapping"] = GRID_MAPPING
            coordinates.append(GRID_MAPPING)
        if coordinates:
            attributes["coordinates"] = " ".join(coordinates)
        self.add_chunked(array, ("y", "x", "band")[: len(array.shape)], attributes)

    def add_chunked(
        self, array: ChunkedArray, dimensions: tuple[str, ...], attributes: dict[str, Any]
    ) -> None:
        from zarr.codecs import BloscCodec

        self._root.create_array(
            array.name,
            shape=array.shape,
            chunks=array.chunk_shape,
            dtype=array.dtype,
            fill_value=array.fill,
            compressors=BloscCodec(cname=BLOSC_CODEC, clevel=BLOSC_LEVEL, shuffle="shuffle"),
            dimension_names=dimensions,
            attributes=attributes,
        )

    def commit(self, kind: Kind, made_from: str, record: Any, **attributes: Any) -> None:
        """`record` is what hsiscale reads back, and `attributes` are for people."""
        import zarr

        shown = {name: value for name, value in attributes.items() if value is not None}
        stamp = stamp_fields(kind, made_from, list({*self._root, *self._reserved}))
        self._root.update_attributes({**shown, **stamp, RECORD: json.dumps(record)})
        with warnings.catch_warnings(action="ignore", category=zarr.errors.ZarrUserWarning):
            zarr.consolidate_metadata(self._root.store)
        for key in sorted(self._files, key=lambda key: key == ZARR_ROOT):
            (self._location / key).write(self._files[key].to_bytes())

    @staticmethod
    def _add_values(
        group: Any,
        name: str,
        dimensions: tuple[str, ...],
        values: NDArray[Any],
        attributes: Mapping[str, Any],
    ) -> None:
        group.create_array(
            name,
            data=values,
            chunks=tuple(max(length, 1) for length in values.shape),
            dimension_names=dimensions,
            attributes=dict(attributes),
            config={"write_empty_chunks": True},
        )


def grid_coordinates(grid: Grid) -> dict[str, tuple[tuple[str, ...], NDArray[Any], dict[str, str]]]:
    """The dimensions, values and attributes of `x`, `y` and, if there is a map, `spatial_ref`."""
    x, y = np.arange(grid.width) + 0.5, np.arange(grid.height) + 0.5
    x_facts, y_facts = {"long_name": "pixel column"}, {"long_name": "pixel row"}
    transform, placed = grid.transform, {}
    if transform is not None:
        mapping = {"GeoTransform": " ".join(map(repr, transform.to_gdal()))}
        if grid.crs_wkt is not None:
            mapping |= {"crs_wkt": grid.crs_wkt, "spatial_ref": grid.crs_wkt}
        placed[GRID_MAPPING] = (), np.array(0, np.int32), mapping
        # A rotated grid has no one x per column, so it keeps the pixel indices.
        if transform.b == transform.d == 0:
            x, y = transform.c + transform.a * x, transform.f + transform.e * y
            x_facts, y_facts = {"axis": "X"}, {"axis": "Y"}
    return {**placed, "x": (("x",), x, x_facts), "y": (("y",), y, y_facts)}


def is_as_written(stamp: Stamp) -> bool:
    """False for a copy saved by xarray, which keeps our attributes but not our layout."""
    return SUMMARY in (stamp.root.get("consolidated_metadata") or {}).get("metadata", {})


def read_record(location: Location, stamp: Stamp) -> Any:
    if not is_as_written(stamp):
        cure = "Run `hsiscale ingest` on it" if stamp.kind == "cube" else "Use the original"
        raise InputError(f"{location} is a {stamp.kind} that another program saved again. {cure}.")
    return json.loads(stamp.root["attributes"][RECORD])


def read_summary(location: Location, name: str) -> NDArray[Any]:
    import zarr
    from zarr.buffer.cpu import Buffer

    folder = location / SUMMARY / name
    files = {key: Buffer.from_bytes((folder / key).read()) for key, _ in folder.walk()}
    if ZARR_ROOT in files:
        array = zarr.open_array(zarr.storage.MemoryStore(files), mode="r")  # type: ignore[arg-type]
        # Beside its metadata, an array with any values has one chunk.
        if len(files) > 1 or array.size == 0:
            return np.asarray(array[...])
    raise InputError(f"{location} is damaged: {SUMMARY}/{name} is missing. Copy it again.")
