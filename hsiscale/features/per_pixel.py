"""Everything that happens to one spectrum, folded into one matrix product.

Gains, resampling, division by brightness, standardisation, projection and a network's first layer
are each linear but for that one division. So they compose into `(x·A + a) / (x·m + b)`, where the
divisor is one more column of the same product.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hsiscale.bands import Bands
from hsiscale.features.products import linear
from hsiscale.features.transfer import to_device

# Features are of order 1. Those of a pixel that is almost black have no bound without this.
FEATURE_LIMIT = 100.0
_DARKEST = 1e-20
# This many spectra, as floats, stay in cache until the product has read them.
_CACHED_BYTES = 2**21


@dataclass(frozen=True, eq=False)
class LinearMap:
    """`x @ matrix + offset`, for spectra in rows."""

    matrix: NDArray[np.float64]
    offset: NDArray[np.float64]

    @classmethod
    def of(cls, matrix: NDArray[Any], centre: NDArray[Any] | None = None) -> Self:
        """`(x - centre) @ matrix`."""
        matrix = np.asarray(matrix, np.float64)
        return cls(matrix, np.zeros(matrix.shape[1]) if centre is None else -centre @ matrix)

    def then(self, other: "LinearMap") -> "LinearMap":
        return LinearMap(self.matrix @ other.matrix, other(self.offset))

    def __call__(self, rows: NDArray[Any]) -> NDArray[np.float64]:
        return rows @ self.matrix + self.offset


@dataclass(frozen=True, eq=False)
class Normaliser:
    """From physical values on a model's bands to what its network is fed.

    With `by_brightness`, each spectrum is first divided by its own mean plus `softening` times
    its flight's level of brightness. The last `rectified` outputs pass through a ReLU.
    """

    by_brightness: bool
    basis: LinearMap
    rectified: int = 0
    softening: float = 0

    @property
    def floor(self) -> NDArray[np.float32]:
        return feature_floor(len(self.basis.offset), self.rectified)

    def __call__(self, spectra: NDArray[Any], level: float = 1) -> NDArray[np.float64]:
        shapes = by_own_mean(spectra, self.softening * level) if self.by_brightness else spectra
        return self.basis(shapes).clip(self.floor, FEATURE_LIMIT)


def feature_floor(count: int, rectified: int) -> NDArray[np.float32]:
    return np.repeat(np.array([-FEATURE_LIMIT, 0], np.float32), [count - rectified, rectified])


def by_own_mean(spectra: NDArray[Any], plus: float = 0) -> NDArray[Any]:
    return spectra / (spectra.mean(axis=-1, keepdims=True) + plus).clip(_DARKEST)


class FoldedProduct:
    """Turns a scene's stored values into features.

    The last feature is 1 where the pixel is measured. Where it is not, every feature is 0.
    """

    def __init__(
        self, bands: Bands, to_model_bands: LinearMap, normaliser: Normaliser, level: float = 1
    ) -> None:
        self.bands = bands
        self._divides = normaliser.by_brightness
        matrix, offset = normaliser.basis.matrix, normaliser.basis.offset
        if self._divides:
            # x·W / d + c is (x·W + c·d) / d, and the divisor d is linear in x.
            times_divisor = np.append(offset, 1)
            after = LinearMap(
                np.pad(matrix, ((0, 0), (0, 1))) + times_divisor / len(matrix),
                times_divisor * normaliser.softening * level,
            )
        else:
            after = LinearMap(np.pad(matrix, ((0, 0), (0, 1))), np.append(offset, 1))
        folded = to_model_bands.then(after)
        self.width = len(folded.offset)
        self._matrix = torch.tensor(folded.matrix.T, dtype=torch.float32).contiguous()
        self._offset = torch.tensor(folded.offset, dtype=torch.float32)
        # The ReLU and the mask channel's 1 cost nothing as bounds of the clamp.
        self._floor = torch.tensor([*normaliser.floor.tolist(), 1])
        self._ceiling = torch.tensor([FEATURE_LIMIT] * (self.width - 1) + [1])

    def to(self, device: str) -> Self:
        self._matrix, self._offset = self._matrix.to(device), self._offset.to(device)
        self._floor, self._ceiling = self._floor.to(device), self._ceiling.to(device)
        return self

    def __call__(self, stored: NDArray[Any], out: Tensor) -> NDArray[np.bool_]:
        """Write the features of (y, x, band) values into `out`. Returns which were measured."""
        values = self.bands.good_values(stored)
        measured = self.bands.measured(values)
        if not measured.any():
            out.zero_()
            return measured
        for rows, features in self._products(values):
            if self._divides:
                features.mul_(features[..., -1:].clamp(min=_DARKEST).reciprocal_())
            torch.clamp(features, self._floor, self._ceiling, out=out[rows])
        if not measured.all():
            # Multiplying by the mask would keep NaN.
            out.masked_fill_(torch.from_numpy(~measured).to(out.device)[..., None], 0)
        return measured

    def _products(self, values: NDArray[Any]) -> Iterator[tuple[slice, Tensor]]:
        """A few rows at a time, in float32 on any device, since raw counts overflow float16."""
        height, width, count = values.shape
        if self._matrix.is_cuda:
            # Integers cross the bus at half the size of floats.
            stored = torch.from_numpy(np.require(values, requirements=["C", "W"]))
            spectra = to_device(stored, self._matrix.device).float()
            yield slice(None), linear(spectra, self._matrix, self._offset)
            return
        step = max(_CACHED_BYTES // (4 * width * count), 1)
        floats = np.empty((min(step, height), width, count), np.float32)
        for top in range(0, height, step):
            rows, part = slice(top, top + step), floats[: height - top]
            with np.errstate(over="ignore", invalid="ignore"):
                part[:] = values[rows]
            yield rows, linear(torch.from_numpy(part), self._matrix, self._offset)
