"""Cubes: a scene's own values in chunks of 96 × 96 × all bands, with its labels if it has any."""

import base64
import struct
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hsiscale.bands import Bands
from hsiscale.classes import NO_CLASS, ClassTable, Split
from hsiscale.formats.scene import Scene
from hsiscale.formats.survey import Survey
from hsiscale.grid import PATCH, Grid, Window
from hsiscale.location import Location
from hsiscale.store.chunks import ChunkedArray
from hsiscale.store.class_maps import class_attributes, class_map, read_ids
from hsiscale.store.dataset import DatasetWriter, read_record, read_summary
from hsiscale.store.stamp import ZARR_ROOT, fingerprint, require_stamp

LABEL_CHUNK = 8 * PATCH


@dataclass(frozen=True)
class CubeLabels:
    """`pixels` counts each class, in the table's order. `content` is a checksum of the labels."""

    classes: ClassTable
    pixels: tuple[int, ...]
    source: str
    content: str

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "classes": self.classes.to_json()}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        classes = ClassTable.from_json(fields["classes"])
        return cls(classes, tuple(fields["pixels"]), fields["source"], fields["content"])


@dataclass(frozen=True)
class Cube:
    """A cube's record, and the way to its arrays. `content` is a checksum of spectra and split."""

    location: Location
    grid: Grid
    bands: Bands
    source: str
    acquired: str | None
    acquired_from: str
    has_split: bool = False
    labels: CubeLabels | None = None
    measured_pixels: int = 0
    content: str = ""

    @classmethod
    def open(cls, location: Location) -> Self:
        record = read_record(location, require_stamp(location, "cube"))
        record["grid"] = Grid.from_json(record["grid"])
        record["bands"] = Bands.from_json(record["bands"])
        record["labels"] = record["labels"] and CubeLabels.from_json(record["labels"])
        return cls(location, **record)

    @property
    def fingerprint(self) -> str:
        """Changes with the cube's values, labels or meaning, and not when it is moved."""
        labels = self.labels and (self.labels.content, self.labels.classes.to_json())
        return fingerprint(self.content, self.grid.to_json(), self.bands.to_json(), labels)

    @property
    def reflectance(self) -> ChunkedArray:
        shape = (*self.grid.shape, self.bands.count)
        return ChunkedArray(self.location, "reflectance", shape, PATCH, self.bands.dtype, 0)

    @property
    def split(self) -> ChunkedArray:
        return ChunkedArray(self.location, "split", self.grid.shape, LABEL_CHUNK, "uint8", 0)

    def label_array(self, classes: ClassTable) -> ChunkedArray:
        return class_map(self.location, "label", self.grid, LABEL_CHUNK, classes)

    def read_labels(self, window: Window) -> NDArray[np.uint32]:
        """Class ids, and NO_CLASS where there is none."""
        if self.labels is None:
            return np.full(window.shape, NO_CLASS, np.uint32)
        return read_ids(self.label_array(self.labels.classes), window)

    def read_split(self, window: Window) -> NDArray[np.uint8]:
        """A cube with no split is all training ground."""
        if not self.has_split:
            return np.full(window.shape, Split.TRAIN, np.uint8)
        return self.split.read(window)

    def read_survey(self) -> Survey:
        return Survey(self.bands, read_summary(self.location, "sample"))

    def as_scene(self) -> Scene:
        return Scene(
            location=self.location,
            files=(self.location / ZARR_ROOT,),
            format="hsiscale cube",
            grid=self.grid,
            bands=self.bands,
            read=self.reflectance.read,
            acquired=self.acquired,
            acquired_from=self.acquired_from,
        )

    def commit(self, survey: Survey, made_from: str) -> None:
        """Write all but the chunks, which are in place. This is what makes the cube visible."""
        writer = DatasetWriter(self.location, self.grid, reserved=("label",))
        writer.add_summary("sample", ("pixel", "band"), survey.spectra)
        writer.add_image(self.reflectance, **_describe_bands(writer, self.bands))
        if self.labels is not None:
            classes = self.labels.classes
            writer.add_image(self.label_array(classes), **class_attributes(classes, "unlabelled"))
        if self.has_split:
            meanings = " ".join(part.name.lower() for part in Split)
            writer.add_image(self.split, flag_values=list(map(int, Split)), flag_meanings=meanings)
        record = {name: value for name, value in vars(self).items() if name != "location"}
        record["grid"], record["bands"] = self.grid.to_json(), self.bands.to_json()
        record["labels"] = self.labels and self.labels.to_json()
        writer.commit("cube", made_from, record, source=self.source, acquired=self.acquired)


def _describe_bands(writer: DatasetWriter, bands: Bands) -> dict[str, Any]:
    """Add the per-band coordinates, and return the CF attributes of the values."""
    if bands.wavelengths_nm is not None:
        writer.add_band_coordinate("wavelength", np.array(bands.wavelengths_nm), units="nm")
    if bands.fwhm_nm is not None:
        writer.add_band_coordinate("fwhm", np.array(bands.fwhm_nm), units="nm")
    if bands.bad:
        usable = np.isin(np.arange(bands.count), bands.good).astype(np.uint8)
        writer.add_band_coordinate("bbl", usable, long_name="1 for a good band, 0 for a bad one")
    attributes: dict[str, Any] = {"quantity": bands.quantity} if bands.quantity else {}
    for name, per_band in (("scale_factor", bands.gains), ("add_offset", bands.offsets)):
        if per_band is not None and len(set(per_band)) == 1:
            attributes[name] = per_band[0]
        elif per_band is not None:  # CF has no per-band scale
            writer.add_band_coordinate(f"band_{name}", np.array(per_band))
    is_float = np.dtype(bands.dtype).kind == "f"
    if is_float and bands.nodata:
        # This is how xarray stores a float fill in Zarr v3.
        fill = bands.nodata if bands.fill is None else float(bands.fill)
        attributes["_FillValue"] = base64.b64encode(struct.pack("<d", fill)).decode()
    elif bands.fill is not None:
        attributes["_FillValue"] = int(bands.fill)
    return attributes
