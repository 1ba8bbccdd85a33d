"""A first look at a scene, which settles its bad bands once and for all tiles."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from hsiscale.bands import Bands
from hsiscale.formats.scene import Scene
from hsiscale.grid import PATCH, Tiling

WINDOWS = 16
PIXELS = 4096
# Among fewer pixels, a band can be constant by chance.
_PIXELS_TO_JUDGE_CONSTANCY = 64


@dataclass(frozen=True)
class Survey:
    """`bands` has all bad bands marked. `spectra` is a sample of measured pixels, as stored."""

    bands: Bands
    spectra: NDArray[Any]

    @property
    def checksum(self) -> str:
        """Tells a scene again when it has no coordinates to know it by."""
        return xxhash.xxh3_64_hexdigest(self.spectra.tobytes())


def survey_scene(scene: Scene) -> Survey:
    """Sample windows spread over the scene. The same values always give the same survey."""
    patches = Tiling(scene.grid.window, PATCH)
    share = PIXELS / min(len(patches), WINDOWS) / min(patches[0].pixels, PATCH**2)
    random = np.random.default_rng(0)
    parts = [np.empty((0, scene.bands.count), scene.bands.dtype)]
    stride = _spreading_stride(len(patches))
    for turn in range(len(patches)):
        block = scene.read(patches[(len(patches) // 2 + turn * stride) % len(patches)])
        spectra = _with_signal(block[random.random(block.shape[:2]) < share], scene.bands)
        if len(spectra):
            parts.append(spectra)
        if len(parts) > WINDOWS:
            break
    spectra = np.concatenate(parts)
    bands = replace(scene.bands, bad=_bad_bands(spectra, scene.bands))
    return Survey(bands, spectra[bands.measured(bands.good_values(spectra))])


def _spreading_stride(count: int) -> int:
    """Steps of about the golden section visit every window, and never crowd together."""
    stride = max(round(count * 0.381966), 1)
    while math.gcd(stride, count) != 1:
        stride += 1
    return stride


def _with_signal(spectra: NDArray[Any], bands: Bands) -> NDArray[Any]:
    """Leave out the border of the swath, where at most a few stuck bands hold anything."""
    values = bands.good_values(spectra)
    live = (values != 0) & ~bands.filled(values)
    return spectra[live.mean(axis=1) > 0.1]


def _bad_bands(spectra: NDArray[Any], bands: Bands) -> tuple[int, ...]:
    if len(spectra) == 0:
        return bands.bad
    filled = bands.filled(spectra)
    bad = (filled.mean(axis=0) > 0.5) | ((spectra == 0) | filled).all(axis=0)
    constant = (spectra == spectra[0]).all(axis=0)
    if len(spectra) >= _PIXELS_TO_JUDGE_CONSTANCY and constant.mean() < 0.5:
        bad |= constant
    bad[list(bands.bad)] = True
    return bands.bad if bad.all() else tuple(np.flatnonzero(bad).tolist())
