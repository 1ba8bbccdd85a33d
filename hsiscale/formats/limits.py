"""What a scene may be at most, and how much of it is read at once."""

from typing import Any

import numpy as np

from hsiscale.errors import InputError
from hsiscale.grid import PATCH, round_up
from hsiscale.location import Location

MAX_HEADER_BYTES = 4 << 20
MAX_BANDS = 4096
MAX_SIDE = 2_000_000
MAX_PIXELS = 20_000_000_000
# A compressed chunk can only be decoded whole.
MAX_CHUNK_BYTES = 2 << 30
WINDOW_BYTES = 64 << 20
LARGEST_TILE = 64 * PATCH


def check_size(location: Location, height: int, width: int, bands: int) -> None:
    size = f"{height:,} × {width:,} pixels of {bands:,} bands"
    if min(height, width, bands) < 1:
        raise InputError(f"{location} is empty: it has {size}. Export it again.")
    if bands > MAX_BANDS:
        raise InputError(
            f"{location} has {size}, and the limit is {MAX_BANDS:,} bands. "
            "Check which axis holds the bands, or bin them."
        )
    if max(height, width) > MAX_SIDE or height * width > MAX_PIXELS:
        raise InputError(
            f"{location} has {size}, and the limits are {MAX_SIDE:,} pixels a side and "
            f"{MAX_PIXELS:,} in all. Split it into strips."
        )


def pixel_type(location: Location, stored: np.dtype[Any]) -> str:
    """The name of the type in which readers return values that are stored as `stored`."""
    if stored.kind not in "iufb" or stored.itemsize > 8:
        raise InputError(
            f"{location} has the data type {stored.name}, not real numbers. "
            "Save it as integers or floats."
        )
    return "uint8" if stored.kind == "b" else stored.name


def read_shape(
    shape: tuple[int, int], pixel_bytes: int, unit: tuple[int, int] = (1, 1), tall: bool = False
) -> tuple[int, int]:
    """The largest window within WINDOW_BYTES that is a whole number of `unit`s and of patches.

    It grows along rows first, or down columns if `tall`, since that is how the bytes run.
    """
    sides = [round_up(min(step, side), PATCH) for step, side in zip(unit, shape, strict=True)]
    for axis in (0, 1) if tall else (1, 0):
        fit = max(WINDOW_BYTES // (sides[0] * sides[1] * pixel_bytes), 1)
        steps = -(-shape[axis] // sides[axis])
        # Parts of equal size share out better among workers than one large and one small.
        parts = -(-steps // fit)
        sides[axis] *= -(-steps // parts)
        if parts > 1:
            break
    return sides[0], sides[1]
