"""Segmenting one tile exactly as the whole scene would be, in memory that its size doesn't set.

The tile is swept downwards in columns. Each band of rows is turned into features once, and the
last rows of one band are carried over as the upper halo of the next.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hsiscale.features.per_pixel import FoldedProduct
from hsiscale.features.true_color import TrueColor
from hsiscale.grid import PATCH, Tiling, Window
from hsiscale.inference.allocator import keep_freed_memory
from hsiscale.inference.decision import Decider
from hsiscale.inference.tile_map import TileMap
from hsiscale.models.base import Network


@dataclass(frozen=True)
class SceneReader:
    """A scene as the tile function sees it. `read` is cheapest on `read_width` columns."""

    read: Callable[[Window], NDArray[Any]]
    extent: Window
    read_width: int
    product: FoldedProduct
    true_color: TrueColor
    preview_step: int


class TileSegmenter:
    """One model, ready to run. It pickles, and moves to its device on first use."""

    def __init__(
        self, network: Network, decider: Decider, device: str, dtype: torch.dtype | None = None
    ) -> None:
        self._network, self._decider, self._device = network.for_inference(), decider, device
        self._dtype = dtype or (torch.float32 if device == "cpu" else torch.float16)

    @cached_property
    def _placed(self) -> tuple[Network, Decider]:
        keep_freed_memory()
        return self._network.to(self._device, self._dtype), self._decider.to(self._device)

    @torch.inference_mode()
    def __call__(self, scene: SceneReader, tile: Window) -> TileMap:
        result = TileMap.of_no_data(tile, scene.preview_step)
        scene.product.to(self._device)
        widest = self._network.block[1]
        for left in range(tile.col, tile.right, widest):
            self._sweep(scene, Window(tile.row, left, tile.height, widest) & tile, tile, result)
        return result

    def _sweep(self, scene: SceneReader, column: Window, tile: Window, result: TileMap) -> None:
        network, halo = self._network, self._network.reach
        cores = column.aligned(network.stride)
        # A network treats no data as it does an edge, so nothing beyond the scene is worked on.
        area = cores.grown(halo) & scene.extent.aligned(network.stride)
        band_rows = network.block[0] * self._times_narrower(area)
        shape = (min(band_rows + 2 * halo, area.height), area.width, scene.product.width)
        features = torch.empty(shape, dtype=self._dtype, device=self._device)
        measured = np.empty(shape[:2], bool)
        top = bottom = area.row
        done = cores.row
        while bottom < area.bottom:
            # Bands end on the edges of chunks, so that no chunk is decoded twice.
            end = top + len(features)
            end = area.bottom if end >= area.bottom else end - end % PATCH
            held = Window(top, area.col, end - top, area.width)
            fresh = Window(bottom, area.col, end - bottom, area.width)
            _load(scene, fresh, held, features, measured, tile, result)
            ready = cores.bottom if end == area.bottom else end - halo
            core = Window(done, cores.col, max(ready - done, 0), cores.width) & cores
            self._classify(held, core, features, measured, tile, result)
            bottom, top, done = end, end - 2 * halo, done + core.height
            if bottom < area.bottom:
                carried = slice(held.height - 2 * halo, held.height)
                overlaps = carried.start < 2 * halo
                features[: 2 * halo] = features[carried].clone() if overlaps else features[carried]
                measured[: 2 * halo] = measured[carried]

    def _times_narrower(self, window: Window) -> int:
        """A window narrower than the network's block takes more rows at once."""
        return max(self._network.block[1] // window.width, 1)

    def _classify(
        self,
        held: Window,
        core: Window,
        features: Tensor,
        measured: NDArray[np.bool_],
        tile: Window,
        result: TileMap,
    ) -> None:
        network, decide = self._placed
        core = _with_data(core, held, measured)
        if not core.pixels:
            return
        seen = core.grown(network.reach) & held
        image = features[seen.within(held)].contiguous()[None]
        context = network.context(image)
        in_cache = network.head_rows * self._times_narrower(held)
        rows_at_once = in_cache if self._device == "cpu" else core.height
        for row in range(core.row, core.bottom, rows_at_once):
            strip = _with_data(
                Window(row, core.col, rows_at_once, core.width) & core, held, measured
            )
            if not strip.pixels:
                continue
            kept = strip & tile
            present = measured[kept.within(held)]
            local = Window(strip.row - seen.row, strip.col - seen.col, *strip.shape)
            decided = decide(network.head(image, context, local)[0], image[0][local.slices])
            layers: list[NDArray[Any]] = [result.index, result.confidence, result.unfamiliar]
            for layer, values in zip(layers, decided, strict=True):
                np.copyto(layer[kept.within(tile)], values[kept.within(strip)], "unsafe", present)


def _with_data(window: Window, held: Window, measured: NDArray[np.bool_]) -> Window:
    """The window without the patches at either side that hold no data."""
    cols = np.flatnonzero(measured[window.within(held)].any(axis=0)).tolist()
    if not cols:
        return Window(window.row, window.col, 0, 0)
    span = Window(window.row, window.col + cols[0], window.height, cols[-1] + 1 - cols[0])
    return span.aligned(PATCH) & window


def _load(
    scene: SceneReader,
    fresh: Window,
    held: Window,
    features: Tensor,
    measured: NDArray[np.bool_],
    tile: Window,
    result: TileMap,
) -> None:
    """Fill the rows `fresh` of the buffers that hold `held`, and the preview on the way."""
    inside, step = fresh & scene.extent, scene.preview_step
    for outside in fresh.around(inside):
        features[outside.within(held)] = 0
        measured[outside.within(held)] = False
    for part in Tiling(inside, PATCH, scene.read_width):
        stored = scene.read(part)
        present = scene.product(stored, features[part.within(held)])
        measured[part.within(held)] = present
        if (shown := part & tile).subsampled(step).pixels:
            own, every = shown.within(part), shown.every(step)
            colors = scene.true_color(stored[own][every]) * present[own][every][..., None]
            result.preview[shown.subsampled(step).within(tile.subsampled(step))] = colors
