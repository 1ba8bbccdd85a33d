"""An inbox, an archive and their config, for tests of `nightly`."""

import contextlib
import functools
from pathlib import Path
from unittest import mock

import yaml

import hsiscale
from hsiscale.engines import supervised
from hsiscale.workflows.nightly import mapping
from tests.farm import save_envi, scene


@functools.cache
def values_of(seed, height=100, width=110):
    return scene(height, width, seed)[0]


class Nights:
    def __init__(self, folder, model):
        self.folder, self.config = folder, folder / "farm.yaml"
        self.inbox, self.archive = folder / "inbox", folder / "archive"
        self.inbox.mkdir(parents=True)
        self.keys = {"inbox": "inbox", "archive": "archive", "settle_seconds": 0, "workers": 1}
        self.set(model=str(model))

    def set(self, **keys):
        self.keys |= keys
        self.config.write_text(yaml.safe_dump(self.keys))

    def land(self, path, seed=0, values=None, **header):
        """Save a flight, and return its data file. `path` has no extension."""
        values = values_of(seed) if values is None else values
        return save_envi(self.inbox / f"{path}.hdr", values, **header).with_suffix(".bip")

    def run(self, **options):
        """The flights that the run published."""
        self.summary = hsiscale.nightly(self.config, **options)
        return [row["flight"] for row in self.summary["done"]]

    def rows(self):
        return hsiscale.status(self.keys["archive"] if self.in_bucket else self.archive)

    @property
    def in_bucket(self):
        return self.keys["archive"].startswith("s3://")

    def states(self):
        return {row["flight"]: row["state"] for row in self.rows()}

    def row(self, flight):
        (row,) = (each for each in self.rows() if each["flight"] == flight)
        return row

    def leftovers(self):
        patterns = ("*.partial", ".hsiscale-*", "*#[0-9]*")
        return [each for pattern in patterns for each in self.archive.rglob(pattern)]


@contextlib.contextmanager
def worker_in_this_process():
    """Spares a test the seconds that a new process takes to import torch."""

    def call(_, task):
        try:
            return task()
        except Exception as error:
            raise supervised._explained(error) from None

    def end(*_):
        supervised.kept_open.close()
        for cached in (mapping._model, mapping._open, mapping._engine, mapping._parcels):
            cached.cache_clear()

    with mock.patch.multiple(supervised.Worker, call=call, __exit__=end):
        yield


def sabotage(monkeypatch, folder, code):
    """Have every Python process that starts from now on run `code` first."""
    Path(folder, "sitecustomize.py").write_text(code)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder))
