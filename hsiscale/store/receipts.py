"""Receipts: proof that a task's files are in a draft, so that a rerun does only the rest."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xxhash

from hsiscale.errors import HsiscaleError
from hsiscale.location import Location
from hsiscale.store.chunks import Written, checksum

# obstore writes `name#1` and then renames it. A kill in between leaves that file behind.
_HALF_WRITTEN = re.compile(r".*#\d+")


@dataclass(frozen=True)
class Receipt:
    """The files that one task wrote, and what it counted: whole numbers, or lists of them."""

    files: Written
    counts: dict[str, Any] = field(default_factory=dict)
    reused: bool = False


def once(receipt_file: Location, store: Location, task: Callable[[], Receipt]) -> Receipt:
    """Run `task`, unless its receipt shows that its files are already intact in `store`."""
    try:
        signature, _, body = bytes(receipt_file.read()).partition(b"\n")
        if signature == checksum(body).encode():
            files, counts = json.loads(body)
            if all(checksum((store / key).read()) == digest for key, (_, digest) in files.items()):
                return Receipt(files, counts, reused=True)
    except FileNotFoundError:
        pass
    receipt = task()
    body = json.dumps([receipt.files, receipt.counts]).encode()
    receipt_file.write(checksum(body).encode() + b"\n" + body)
    return receipt


class Tally:
    """Adds up the receipts of one store in constant memory, in whatever order they come."""

    def __init__(self) -> None:
        self.counts: dict[str, Any] = {}
        self._listing = self._content = 0
        self._arrays: set[str] = set()

    def add(self, receipt: Receipt) -> None:
        for name, count in receipt.counts.items():
            self.counts[name] = np.add(self.counts.get(name, 0), count).tolist()
        for key, (size, digest) in receipt.files.items():
            self._listing ^= _hashed(key, size)
            self._content ^= _hashed(key, digest)
            self._arrays.add(key.partition("/c/")[0])

    @property
    def content(self) -> str:
        """A checksum of all the files' names and bytes."""
        return f"{self._content:016x}"

    def verify(self, store: Location) -> None:
        """Check that the chunks in `store` are the ones that the receipts name."""
        if store.is_local:
            for stray in store.path.rglob("*#*"):
                if _HALF_WRITTEN.fullmatch(stray.name) and stray.is_file():
                    stray.unlink()
        listing = 0
        for chunks in (f"{name}/c" for name in self._arrays):
            for key, stat in (store / chunks).walk():
                listing ^= _hashed(f"{chunks}/{key}", stat.size)
        if listing != self._listing:
            raise HsiscaleError(
                f"Files that the workers wrote to {store} are missing or changed. If the workers "
                "are on other machines, use a path that they share, such as s3://. Otherwise run "
                "the command again: it redoes what was lost."
            )


def _hashed(key: str, value: int | str) -> int:
    return xxhash.xxh3_64_intdigest(f"{key}:{value}".encode())
