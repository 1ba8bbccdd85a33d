"""What segmenting one tile gives."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hsiscale.grid import Window

CONFIDENCE_STEPS = 250
NO_CONFIDENCE = 255


@dataclass(frozen=True, eq=False)
class TileMap:
    """`index` is each pixel's place in the class table, and -1 for no data. `confidence` counts
    in steps of 1/250. `preview` is true colour, for every few pixels only."""

    index: NDArray[np.int16]
    confidence: NDArray[np.uint8]
    unfamiliar: NDArray[np.uint8]
    preview: NDArray[np.uint8]

    @classmethod
    def of_no_data(cls, window: Window, preview_step: int) -> Self:
        return cls(
            np.full(window.shape, -1, np.int16),
            np.full(window.shape, NO_CONFIDENCE, np.uint8),
            np.zeros(window.shape, np.uint8),
            np.zeros((*window.subsampled(preview_step).shape, 3), np.uint8),
        )

    def counts(self, classes: int) -> dict[str, Any]:
        """Whole numbers, so that tiles add up to the same totals in any order."""
        missing, *pixels = np.bincount(self.index.ravel() + 1, minlength=classes + 1).tolist()
        return {
            "pixels": pixels,
            "unfamiliar": int(np.count_nonzero(self.unfamiliar)),
            "confidence": int(self.confidence.sum(dtype=np.int64)) - missing * NO_CONFIDENCE,
        }
