"""What a scene's bands are, and which of its pixels hold a measurement."""

import math
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

Quantity = Literal["reflectance", "radiance", "counts"]
# GIS programs fill with float32's extreme, and don't always declare it. Sums of those overflow.
_BEYOND_MEASURE = np.float32(1e30)


@dataclass(frozen=True)
class Bands:
    """Facts about the last axis of a scene. Every tuple is in the order of the bands.

    A stored value v means `v * gains + offsets`. `nodata` is the declared fill, as stored.
    `bad` holds the sorted indices of bands that are flagged, dead or filled across the scene.
    """

    count: int
    dtype: str
    wavelengths_nm: tuple[float, ...] | None = None
    fwhm_nm: tuple[float, ...] | None = None
    bad: tuple[int, ...] = ()
    nodata: float | None = None
    gains: tuple[float, ...] | None = None
    offsets: tuple[float, ...] | None = None
    quantity: Quantity | None = None

    @cached_property
    def good(self) -> NDArray[np.intp]:
        return np.setdiff1d(np.arange(self.count), self.bad)

    def describe(self) -> str:
        if self.wavelengths_nm is None:
            return f"{self.count} bands of unknown wavelength"
        low, high = min(self.wavelengths_nm), max(self.wavelengths_nm)
        return f"{self.count} bands from {low:.0f} to {high:.0f} nm"

    def physical(self, stored: NDArray[Any]) -> NDArray[np.float32]:
        """Apply the gains and offsets to stored values of all bands."""
        return (stored * np.array(self.gains or 1.0) + (self.offsets or 0.0)).astype(np.float32)

    def good_values(self, stored: NDArray[Any]) -> NDArray[Any]:
        """Drop the bad bands from the last axis."""
        if not self.bad:
            return stored
        # Copying runs of bands is several times faster than picking them one by one.
        runs = zip((-1, *self.bad), (*self.bad, self.count), strict=True)
        return np.concatenate([stored[..., after + 1 : before] for after, before in runs], axis=-1)

    def filled(self, stored: NDArray[Any]) -> NDArray[np.bool_]:
        """Which single values are not a number, beyond any measurement, or the declared fill.

        A zero never is, even if declared: dark ground reads zero in some bands.
        """
        filled = ~((stored > -_BEYOND_MEASURE) & (stored < _BEYOND_MEASURE))
        if self.fill is not None:
            filled |= stored == self.fill
        return filled

    def measured(self, good_values: NDArray[Any]) -> NDArray[np.bool_]:
        """Which pixels hold data: no good band is filled, and not all of them are zero."""
        measured = good_values[..., good_values.shape[-1] // 2] != 0
        if not measured.any() and not good_values.view(f"u{good_values.itemsize}").max(initial=0):
            return measured  # max is vectorised, and any is not
        if not measured.all():
            measured[~measured] = good_values[~measured].any(axis=-1)
        if self._may_hold_fill(good_values):
            measured &= ~self.filled(good_values).any(axis=-1)
        return measured

    def _may_hold_fill(self, values: NDArray[Any]) -> bool:
        # Two reductions cost far less than a mask, and most blocks hold no fill.
        if values.size == 0 or (self.fill is None and values.dtype.kind != "f"):
            return False
        low, high = values.min(), values.max()
        ordinary = low > -_BEYOND_MEASURE and high < _BEYOND_MEASURE
        return not ordinary or (self.fill is not None and bool(low <= self.fill <= high))

    @cached_property
    def fill(self) -> np.generic | None:
        """The declared fill in the stored type, if it is a finite, non-zero value of that type."""
        if not self.nodata or not math.isfinite(self.nodata):
            return None
        dtype = np.dtype(self.dtype)
        if dtype.kind == "f":
            # Headers round float32's extreme to a decimal that can lie just beyond it.
            largest = float(np.finfo(dtype).max)
            return dtype.type(min(max(self.nodata, -largest), largest))
        limits = np.iinfo(dtype)
        fits = self.nodata == int(self.nodata) and limits.min <= self.nodata <= limits.max
        return dtype.type(int(self.nodata)) if fits else None

    def to_json(self) -> dict[str, Any]:
        # JSON has no NaN or infinity.
        spelt_out = self.nodata is not None and not math.isfinite(self.nodata)
        return {**asdict(self), "nodata": str(self.nodata) if spelt_out else self.nodata}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        values: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()
        }
        if isinstance(values["nodata"], str):
            values["nodata"] = float(values["nodata"])
        return cls(**values)
