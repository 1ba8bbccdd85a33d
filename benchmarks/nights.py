"""A night of many small flights, a night with nothing new, and planning a million tiles.

    python -m benchmarks.nights [--flights 200 --finished 5000] [--only busy,ray,quiet,tiles]

All flights are simulated. Nights are timed as whole commands, with their start-up.
"""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import hsiscale
from benchmarks.simulated import write_flight
from benchmarks.timing import machine, measure, print_table
from hsiscale.formats.scene import SceneOptions
from hsiscale.location import Location
from hsiscale.progress import log
from hsiscale.store.archive import Archive
from hsiscale.store.model import read_model
from hsiscale.store.publication import Draft
from hsiscale.store.receipts import Receipt
from hsiscale.workflows.strips import open_source

SITES = 10
SIDE = 192
# Smaller tiles would be joined.
TILE = 768


def land(folder, header, count):
    """Each flight has a folder of its own, and shares the bytes of one file."""
    for number in range(count):
        flight = folder / f"inbox/site{number % SITES}/2024-06-30_{number}"
        flight.mkdir(parents=True)
        for file in (header, header.with_suffix(".bil")):
            os.link(file, flight / file.name)


def command(*arguments, expected):
    """Seconds by the clock and of CPU."""
    before, started = os.times(), time.perf_counter()
    ran = subprocess.run(
        [sys.executable, "-m", "hsiscale", *arguments], capture_output=True, text=True
    )
    seconds = time.perf_counter() - started
    if expected not in ran.stdout:
        raise RuntimeError(f"{ran.stdout}\n{ran.stderr[-2000:]}")
    return f"{seconds:.2f}", f"{sum(os.times()[2:4]) - sum(before[2:4]):.2f}", ""


def night(folder, model, expected, settle_seconds=0, engine="local"):
    config = folder / "night.yaml"
    config.write_text(
        f"inbox: inbox\narchive: archive\nmodel: {model}\nsettle_seconds: {settle_seconds}\n"
    )
    return command("nightly", config, "--device", "cpu", "--engine", engine, expected=expected)


def busy_night(folder, header, model, count, engine):
    land(folder, header, count)
    title = f"{count} new flights of {SIDE}×{SIDE}×200, each with GeoTIFF, table and report"
    title += ", on an embedded Ray" * (engine == "ray")
    yield title, *night(folder, model, f"0 failed, {count} published", engine=engine)


def quiet_night(folder, header, model, count):
    land(folder, header, count)
    yield f"finding {count:,} new flights", *night(folder, model, f"{count} waiting", 10**6)
    # A quiet night reads no result, so the records are marked as done without mapping.
    archive = Archive.open(Location.of(folder / "archive"))
    for record in archive.records():
        archive.write(replace(record, state="done", result="0/result.zarr"))
    night(folder, model, f"{count} unchanged")  # which brings the report up to date
    yield (
        f"nothing new among {count:,} finished flights",
        *night(folder, model, f"{count} unchanged"),
    )
    yield "`status` on that archive", *command("status", folder / "archive", expected="Done")


class DriverOnly:
    """An engine that maps no tile, and answers for each as if a worker had."""

    device, workers = "cpu", 1

    def __init__(self, classes):
        self.counts = {"pixels": [1] * classes, "unfamiliar": 0, "confidence": 1}

    def map(self, task, items, **_):
        return ((0, Receipt({}, self.counts)) for _ in items)


def plan_tiles(header, model_folder, tiles_a_side):
    from hsiscale.workflows.segment import SegmentJob

    source, model = open_source(header, SceneOptions()), read_model(Location.of(model_folder))
    (strip,) = source.strips
    side, small = tiles_a_side * TILE, strip.scene
    scene = replace(
        small,
        grid=replace(small.grid, height=side, width=side),
        read=lambda window: small.read(replace(window, row=0, col=0)),
    )
    source = replace(source, strips=[replace(strip, scene=scene)])
    job = SegmentJob.plan(source, model, "model", TILE, any_resolution=False)
    with tempfile.TemporaryDirectory() as scratch:
        job.run(DriverOnly(len(model.classes)), Draft(Location.of(scratch), job.fingerprint))


def many_tiles(header, model):
    for side in (100, 1000):
        took = measure(plan_tiles, header, model, side, repeats=1, warm_up=(header, model, 2))
        title = f"the driver's part of {side**2:,} tiles: plan, tally and commit"
        yield title, f"{took.seconds:.1f}", "", f"{took.peak_mib:.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flights", type=int, default=200)
    parser.add_argument("--finished", type=int, default=5000)
    parser.add_argument("--only", type=lambda text: text.split(","), help="parts, by their keys")
    arguments = parser.parse_args()
    log.setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        header, labels = write_flight(folder, SIDE, SIDE)
        cube = hsiscale.ingest(header, folder / "cube.zarr", labels=labels)
        model = hsiscale.train(cube, folder / "model", settings={"steps": 4}, workers=1)
        parts = {
            "busy": busy_night(folder / "busy", header, model, arguments.flights, "local"),
            "ray": busy_night(folder / "ray", header, model, arguments.flights, "ray"),
            "quiet": quiet_night(folder / "quiet", header, model, arguments.finished),
            "tiles": many_tiles(header, model),
        }
        print(f"Simulated flights, on {machine()}\n")
        rows = [row for key in arguments.only or parts for row in parts[key]]
    print_table(["what", "seconds", "CPU seconds", "peak MiB"], rows)


if __name__ == "__main__":
    main()
