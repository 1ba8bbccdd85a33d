"""Putting each pixel's bands side by side in memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# OpenCV lacks some of NumPy's types, and moving values needs only their size.
_CARRIERS = {1: np.uint8, 2: np.uint16, 4: np.int32, 8: np.float64}


def by_pixel(values: NDArray[Any]) -> NDArray[Any]:
    """The same (y, x, band) values. OpenCV transposes them five times as fast as NumPy does."""
    by_row, by_col, by_band = values.strides
    if by_band == values.itemsize or 1 in values.shape or values.size == 0:
        return values
    if by_row == values.itemsize != by_col:
        return by_pixel(values.swapaxes(0, 1)).swapaxes(0, 1)
    import cv2

    result, carrier = np.empty(values.shape, values.dtype), _CARRIERS[values.itemsize]
    for row, target in zip(values.view(carrier), result.view(carrier), strict=True):
        cv2.transpose(row.T, target)
    return result
