"""Pictures of a scene as the eye would see it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hsiscale.bands import Bands

_RED_GREEN_BLUE_NM = (640, 550, 460)
# Where those colours lie among the bands of a 400–1000 nm sensor, and for sensors without them.
_LIKELY_POSITIONS = (0.4, 0.25, 0.1)
_GAMMA = 0.8


@dataclass(frozen=True, eq=False)
class TrueColor:
    """Three bands and a stretch, settled once for a scene so that its tiles match."""

    channels: NDArray[np.intp]
    dark: NDArray[np.float32]
    bright: NDArray[np.float32]

    @classmethod
    def fit(cls, bands: Bands, sample: NDArray[Any]) -> Self:
        """`sample` is measured pixels as (pixel, band), and `channels` index its last axis."""
        positions = (np.array(_LIKELY_POSITIONS) * len(bands.good)).astype(int)
        if bands.wavelengths_nm is not None:
            centres = np.array(bands.wavelengths_nm)[bands.good]
            nearest = np.abs(centres[:, None] - _RED_GREEN_BLUE_NM).argmin(axis=0)
            positions = nearest if len(set(nearest)) == 3 else positions
        channels = bands.good[positions]
        values = sample[:, channels] if len(sample) else np.zeros((1, 3))
        dark, bright = np.percentile(values, (1, 99), axis=0).astype(np.float32)
        return cls(channels, dark, np.where(bright > dark, bright, dark + 1))

    def __call__(self, stored: NDArray[Any]) -> NDArray[np.uint8]:
        """Red, green and blue from the stored values of all bands."""
        with np.errstate(invalid="ignore", over="ignore"):
            level = (stored[..., self.channels].astype(np.float32) - self.dark) / (
                self.bright - self.dark
            )
        # fmax and fmin, unlike clip, turn NaN into black.
        return (255 * np.fmin(np.fmax(level, 0), 1) ** _GAMMA).astype(np.uint8)
