"""Filling a draft tile by tile on an engine, doing only what its receipts don't already prove."""

import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from hsiscale.engines.base import Engine
from hsiscale.grid import Window
from hsiscale.location import Location
from hsiscale.progress import log, track
from hsiscale.store.publication import Draft
from hsiscale.store.receipts import Receipt, Tally, once


@dataclass(frozen=True)
class Pass:
    """One task to run on each of `tiles`, writing into `store`. `name` is unique in the draft."""

    name: str
    store: Location
    tiles: Sequence[Window]
    task: Callable[[Window], Receipt]


def run_passes(
    engine: Engine, draft: Draft, passes: Sequence[Pass], title: str, *, on_device: bool = False
) -> list[Tally]:
    """Run the tiles of all passes in one pool, and return each pass's verified totals."""
    starts = [0, *accumulate(len(each.tiles) for each in passes)]
    task = _NumberedTile(passes, starts, draft.folder / "receipts")
    tallies, reused = [Tally() for _ in passes], 0
    outcomes = engine.map(task, range(starts[-1]), on_device=on_device)
    for which, receipt in track(outcomes, title, starts[-1], "tiles"):
        tallies[which].add(receipt)
        reused += receipt.reused
    if reused:
        log.info("Resumed: %d of %d tiles were already done", reused, starts[-1])
    for each, tally in zip(passes, tallies, strict=True):
        tally.verify(each.store)
    return tallies


@dataclass(frozen=True)
class _NumberedTile:
    passes: Sequence[Pass]
    starts: list[int]
    receipts: Location

    def __call__(self, number: int) -> tuple[int, Receipt]:
        which = bisect.bisect_right(self.starts, number) - 1
        chosen = self.passes[which]
        tile = chosen.tiles[number - self.starts[which]]
        receipt_file = (
            self.receipts / chosen.name / f"{tile.row}-{tile.col}-{tile.height}-{tile.width}"
        )
        return which, once(receipt_file, chosen.store, lambda: chosen.task(tile))
