"""How soon `default` passes the paper's recipe, and how busy the trainer is on a large data set.

    python -m benchmarks.training [SPLITS]

SPLITS is the folder that `benchmarks.accuracy` takes. Without it, the first table is left out.
Imports are not timed. The large data set is simulated.
"""

import argparse
import logging
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

import hsiscale
from benchmarks.accuracy import CENTRES, VALUES, mapped, overall, saved
from benchmarks.simulated import write_flight
from benchmarks.timing import machine, measure, print_table
from hsiscale.location import Location
from hsiscale.progress import log
from hsiscale.store import workspace
from hsiscale.store.model import read_card

_SEEDS = 3
_STEPS = 20, 30, 40, 50, 60, 80, 120, 160


def race(folder, splits):
    test = np.load(splits / "dase_test.npy")
    files = saved(folder, VALUES, CENTRES)
    cube = hsiscale.ingest(cube=folder / "dase", labels=splits / "dase_train.npy", **files)

    def trained(seed, **options):
        started = time.perf_counter()
        model = hsiscale.train(cube, folder / "model", seed=seed, overwrite=True, **options)
        return time.perf_counter() - started, overall(mapped(folder, model), test)

    trained(0, settings={"steps": 2})
    paper = np.array([trained(seed, recipe="pca-fusion") for seed in range(_SEEDS)])
    yield "`pca-fusion`, to its early stop", *(f"{each:.1f}" for each in paper.mean(axis=0)), "1.0"
    for steps in _STEPS:
        runs = [trained(seed, settings={"steps": steps}) for seed in range(_SEEDS)]
        seconds, accuracy = np.mean(runs, axis=0)
        if accuracy >= paper[:, 1].max() or steps == _STEPS[-1]:
            sooner = paper[:, 0].mean() / seconds
            title = f"`default`, {steps} steps (to pass {paper[:, 1].max():.1f})"
            yield title, f"{seconds:.1f}", f"{accuracy:.1f}", f"{sooner:.1f}"
            return


def train_on(cube, cache_share):
    with mock.patch.object(workspace, "_CACHE_SHARE_OF_MEMORY", cache_share):
        hsiscale.train(cube, cube.with_name("model"), settings={"steps": 600}, overwrite=True)


def busy(folder):
    """312 patches of 200 float32 bands, as many as UAV-HSI-Crop trains on."""
    header, labels = write_flight(folder, 13 * 96, 24 * 96, dtype="float32")
    cube = Path(hsiscale.ingest(header, folder / "large.zarr", labels=labels))
    for title, share in {"patches in memory": 1 / 8, "every patch streamed from disk": 0}.items():
        whole = measure(train_on, cube, share, repeats=1)
        loop = read_card(Location.of(folder / "model"))["training"]
        busy_share = 1 - loop["waited_seconds"] / loop["seconds"]
        seconds = f"{whole.seconds - loop['seconds']:.1f}", f"{loop['seconds']:.1f}"
        yield title, *seconds, f"{busy_share:.1%}", f"{whole.peak_mib:.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("splits", type=Path, nargs="?")
    splits = parser.parse_args().splits
    log.setLevel(logging.ERROR)
    print(f"On {machine()}\n")
    with tempfile.TemporaryDirectory() as scratch:
        if splits:
            print_table(
                ["DASE split", "seconds", "OA", "times sooner"], race(Path(scratch), splits)
            )
            print()
        headings = ["600 steps", "seconds before", "seconds in the loop", "busy", "peak MiB"]
        print_table(headings, busy(Path(scratch)))


if __name__ == "__main__":
    main()
