"""Whole-scene segmentation beside MONAI's sliding window, and beside only reading the cube.

    python -m benchmarks.speed [--height 2304 --width 1536] [--only default,monai]

The flight is simulated. Start-up is left out of every row that doesn't say otherwise, by running
it first on a small scene.
"""

import argparse
import logging
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import hsiscale
from benchmarks.simulated import write_flight
from benchmarks.timing import machine, measure, print_table
from hsiscale.engines import Placement, start_engine
from hsiscale.grid import PATCH, Tiling
from hsiscale.location import Location
from hsiscale.progress import log
from hsiscale.store.cube import Cube


def decode(cube):
    array = Cube.open(Location.of(cube)).reflectance
    with start_engine(Placement("local")) as engine:
        for _ in engine.map(lambda chunk: array.read(chunk).size, Tiling(array.window, PATCH)):
            pass


def read_with_zarr(cube):
    import zarr

    array = zarr.open_array(f"{cube}/reflectance", mode="r")
    for row in range(0, array.shape[0], PATCH):
        array[row : row + PATCH]


def ingest(cube):
    shutil.rmtree(again := cube.with_name("again.zarr"), ignore_errors=True)
    started = time.perf_counter()
    hsiscale.ingest(cube.with_name("simulated.hdr"), again)
    return time.perf_counter() - started


def segment(cube, model, workers=None, engine="local"):
    out = cube.with_name("result.zarr")
    hsiscale.segment(cube, model, out, workers=workers, engine=engine, device="cpu", overwrite=True)


def segment_on_warm_ray(cube, model):
    with start_engine(Placement("ray")):
        times = []
        for _ in range(6):
            started = time.perf_counter()
            segment(cube, model, engine="ray")
            times.append(time.perf_counter() - started)
    return min(times)


def segment_command(cube, model):
    out = cube.with_name("result.zarr")
    command = "-m", "hsiscale", "segment", cube, "--model", model, "--out", out, "--overwrite"
    subprocess.run([sys.executable, *command, "--device", "cpu"], check=True, capture_output=True)


def monai(cube, model, overlap, channels_last):
    from benchmarks import usual_way

    scene, predict = usual_way.load(cube, model, channels_last=channels_last)
    started = time.perf_counter()
    usual_way.slide(scene, predict, overlap)
    return time.perf_counter() - started


def rows_for(default, paper):
    """Each row's title, its work, the arguments after the cube, and its repeats."""
    return {
        "default": ("hsiscale, `default`", segment, [default], 5),
        "one": ("the same, one worker", segment, [default, 1], 5),
        "ray": ("the same, on a Ray that is already running", segment_on_warm_ray, [default], 1),
        "command": ("the same, as a whole command with start-up", segment_command, [default], 3),
        "paper": ("hsiscale, `pca-fusion`", segment, [paper], 2),
        "monai": ("MONAI, paper's network, 25% overlap, Gaussian", monai, [paper, 0.25, False], 2),
        "monai-best": (
            "MONAI, paper's network, no overlap, channels-last",
            monai,
            [paper, 0, True],
            1,
        ),
        "monai-default": ("MONAI, `default` network, 25% overlap", monai, [default, 0.25, True], 1),
        "decode": ("only decoding the chunks, with hsiscale's reader", decode, [], 5),
        "zarr": ("only reading the cube, with zarr-python", read_with_zarr, [], 5),
        "ingest": ("ingest from ENVI (BIL)", ingest, [], 5),
    }


def simulated_cube(folder, height, width, labelled=False):
    header, labels = write_flight(folder, height, width)
    return Path(hsiscale.ingest(header, folder / "cube.zarr", labels=labels if labelled else None))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--height", type=int, default=2304)
    parser.add_argument("--width", type=int, default=1536)
    parser.add_argument("--only", type=lambda text: text.split(","), help="rows, by their keys")
    arguments = parser.parse_args()
    log.setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        small = simulated_cube(folder / "small", 480, 480, labelled=True)
        large = simulated_cube(folder / "large", arguments.height, arguments.width)
        default = hsiscale.train(small, folder / "default", settings={"steps": 100})
        paper = hsiscale.train(small, folder / "paper", recipe="pca-fusion", settings={"epochs": 1})
        rows = rows_for(default, paper)
        times = {}
        for key in arguments.only or rows:
            title, work, rest, repeats = rows[key]
            warm_up = None if key == "ray" else (small, *rest)
            times[title] = measure(work, large, *rest, repeats=repeats, warm_up=warm_up)
            print(f"{title}: {times[title].seconds:.2f} s", file=sys.stderr)
    unit = next(iter(times.values())).seconds
    print(f"Simulated {arguments.height}×{arguments.width}×200 int16, on {machine()}\n")
    elsewhere = rows["ray"][0], rows["command"][0]  # their work is in other processes
    print_table(
        ["what", "seconds", "× the first row", "peak MiB"],
        [
            [
                title,
                f"{m.seconds:.2f}",
                f"{m.seconds / unit:.2f}",
                "" if title in elsewhere else f"{m.peak_mib:.0f}",
            ]
            for title, m in times.items()
        ],
    )


if __name__ == "__main__":
    main()
