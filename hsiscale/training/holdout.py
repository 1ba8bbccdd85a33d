"""Holding out whole blocks of ground, on which a model's accuracy is estimated.

Blocks lie on a *plane*: the pixel grid of one scene, shared by every scene that can be placed on
it. So ground that is held out in one strip is held out in all that overlap it, on any date.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from affine import Affine
from numpy.typing import NDArray

from hsiscale.grid import PATCH, Window, moved

HELD_SHARE = 0.2
_WANTED_BLOCKS = 150
_BLOCK_SIDES = 6, 2 * PATCH
# Blocks are numbered by (plane, row, column), packed into one integer.
_BITS = 22


class Role(IntEnum):
    """What a pixel is for. The gap is held out but not judged, being next to training ground."""

    UNUSED = 0
    TRAIN = 1
    VALIDATION = 2
    GAP = 3


@dataclass(frozen=True)
class Ground:
    """Where a scene lies: `to_plane` maps its (column, row) to those of a plane."""

    plane: int
    to_plane: Affine

    def blocks(
        self,
        rows: NDArray[np.integer],
        cols: NDArray[np.integer],
        side: int,
        shift: tuple[int, int] = (0, 0),
    ) -> NDArray[np.int64]:
        x, y = moved(self.to_plane, cols + 0.5, rows + 0.5)
        down, across = (
            np.floor((along + by) / side).astype(np.int64) % 2**_BITS
            for along, by in zip((y, x), shift, strict=True)
        )
        return (self.plane << 2 * _BITS) | (down << _BITS) | across


@dataclass(frozen=True)
class Holdout:
    """`held` are blocks of `side` pixels. Within `gap` of any other block, they are not judged."""

    side: int
    gap: int
    held: tuple[int, ...]

    def roles(self, ground: Ground, window: Window) -> NDArray[np.uint8]:
        rows, cols = np.mgrid[window.row : window.bottom, window.col : window.right]
        is_held = np.isin(ground.blocks(rows, cols, self.side), self.held)
        roles = np.where(is_held, Role.GAP, Role.TRAIN).astype(np.uint8)
        corners = [
            (down, across) for down in (-self.gap, self.gap) for across in (-self.gap, self.gap)
        ]
        nearby = [ground.blocks(rows[is_held], cols[is_held], self.side, each) for each in corners]
        roles[is_held] = np.where(np.isin(nearby, self.held).all(axis=0), Role.VALIDATION, Role.GAP)
        return roles


# A scene's ground, and the row, column and class index of some of its labelled pixels.
LabelledPixels = tuple[Ground, NDArray[np.integer], NDArray[np.integer], NDArray[np.integer]]


def choose_holdout(labelled: Callable[[], Iterable[LabelledPixels]], classes: int) -> Holdout:
    """Hold out about a fifth of each class, and never more than half. `labelled` is read twice."""
    side = _block_side(labelled())
    counts = _count_by_block(labelled(), side, classes)
    blocks = sorted(counts)
    table = np.array([counts[block] for block in blocks])
    shares = table / table.sum(axis=0).clip(1)
    held_share, held = np.zeros(classes), []
    for index in np.random.default_rng(0).permutation(len(blocks)):
        after = held_share + shares[index]
        closer = np.square(after - HELD_SHARE).sum() < np.square(held_share - HELD_SHARE).sum()
        first_of_a_class = ((held_share == 0) & (after > 0)).any()
        if (closer or first_of_a_class) and after.max() <= 0.5:
            held_share = after
            held.append(blocks[index])
    return Holdout(side, max(side // 8, 1), tuple(sorted(held)))


def _block_side(labelled: Iterable[LabelledPixels]) -> int:
    """Blocks grow with the ground over which the labels are spread, however sparsely."""
    cell, cells = 24, set()
    for ground, rows, cols, _ in labelled:
        cells.update(np.unique(ground.blocks(rows, cols, cell)).tolist())
    return int(np.clip(cell * math.sqrt(len(cells) / _WANTED_BLOCKS), *_BLOCK_SIDES))


def _count_by_block(
    labelled: Iterable[LabelledPixels], side: int, classes: int
) -> dict[int, NDArray[np.int64]]:
    counts: dict[int, NDArray[np.int64]] = defaultdict(lambda: np.zeros(classes, np.int64))
    for ground, rows, cols, indices in labelled:
        blocks, which = np.unique(ground.blocks(rows, cols, side), return_inverse=True)
        table = np.bincount(which * classes + indices, minlength=len(blocks) * classes)
        for block, row in zip(blocks.tolist(), table.reshape(-1, classes), strict=True):
            counts[block] += row
    return counts
