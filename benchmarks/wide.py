"""Commands on inputs unlike the usual one, each beside the least that it could cost.

    python -m benchmarks.wide

The flights are simulated.
"""

import logging
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import hsiscale
from benchmarks.simulated import write_flight
from benchmarks.speed import decode, simulated_cube
from benchmarks.timing import machine, measure, print_table
from hsiscale.progress import log

_JOBS = Path(__file__).parents[1] / "jobs"


def python(*arguments):
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def ingest(source):
    hsiscale.ingest(source, source.with_name("cube.zarr"), overwrite=True)


def segment(source, model, tile=None):
    hsiscale.segment(
        source, model, source.with_name("map"), tile=tile, device="cpu", overwrite=True
    )


def call(command, *arguments):
    getattr(hsiscale, command)(*arguments)


def start_up(small, model):
    torch = measure(python, "-c", "import torch").seconds
    folder, header = small.parent, small.with_name("simulated.hdr")
    result, labels = folder / "map", folder / "labels.npy"
    segmenting = small, "--model", model, "--out", result, "--overwrite"
    training = small, "--model", folder / "again", "--set", "steps=20", "--overwrite"
    commands = {
        "`--help`": ["--help"],
        "`info` of a model": ["info", model],
        "`info` of an ENVI file": ["info", header],
        "`ingest`": ["ingest", header, folder / "again.zarr", "--overwrite"],
        "`label`": ["label", folder / "again.zarr", labels],
        "`train`, 20 steps": ["train", *training],
        "`segment`": ["segment", *segmenting],
        "`evaluate`": ["evaluate", result, "--labels", labels],
        "`areas`": ["areas", result],
        "`sample`": ["sample", result, folder / "points.gpkg", "--overwrite"],
        "`export` .tif": ["export", result, folder / "map.tif", "--overwrite"],
        "`report`": ["report", result, folder / "map.html", "--overwrite"],
    }
    runs = {title: (["-m", "hsiscale", *each], 3) for title, each in commands.items()}
    for name, arguments in {"segment": segmenting, "train": training}.items():
        runs[f"`jobs/{name}.py`, starting its own Ray"] = [_JOBS / f"{name}.py", *arguments], 1
    for title, (arguments, repeats) in runs.items():
        seconds = measure(python, *arguments, repeats=repeats).seconds
        yield title, seconds, f"{seconds / torch:.2f} × importing torch", None


def flights(folder, small, model, many_classes):
    usual = {"height": 1152, "width": 1536}
    for title, shape in {
        "1152×1536×200 int16 BIL": usual,
        "the same with 273 float32 bands in BSQ": {
            **usual,
            "bands": 273,
            "dtype": "float32",
            "interleave": "bsq",
        },
        "a 4608×384 strip, half no data": {"height": 4608, "width": 384, "swath_share": 0.5},
        "1152×1536, all but a sliver no data": {**usual, "swath_share": 0.01},
    }.items():
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            source, labels = write_flight(scratch, **shape)
            cube, warm = source.with_name("cube.zarr"), (small, model)
            timed = {f"{title}: `ingest`": measure(ingest, source)}
            least = measure(decode, cube).seconds
            cases = {
                "`segment` of its cube": (cube, model),
                "`segment` of its file": (source, model),
            }
            if shape is usual:
                cases |= {
                    "with 60 classes": (cube, many_classes),
                    "with `--tile 96`": (cube, model, 96),
                }
            for name, arguments in cases.items():
                timed[f"– {name}"] = measure(segment, *arguments, warm_up=warm, repeats=2)
            if shape is usual:
                timed["– `label`"] = measure(call, "label", cube, labels)
                timed["– `evaluate`"] = measure(call, "evaluate", source.with_name("map"), labels)
            for name, each in timed.items():
                yield name, each.seconds, f"{each.seconds / least:.1f} × decoding", each.peak_mib


def main():
    log.setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        small = simulated_cube(folder / "small", 480, 480, labelled=True)
        model = hsiscale.train(small, folder / "model", settings={"steps": 20})
        np.save(folder / "many.npy", np.indices((480, 480))[0] // 8 + 1)
        relabelled = hsiscale.ingest(small, folder / "many.zarr", labels=folder / "many.npy")
        many_classes = hsiscale.train(relabelled, folder / "many", settings={"steps": 20})
        rows = [*start_up(small, model), *flights(folder, small, model, many_classes)]
    print(f"On {machine()}\n")
    print_table(
        ["what", "seconds", "ratio", "peak MiB"],
        [[what, f"{s:.2f}", ratio, f"{peak:.0f}" if peak else ""] for what, s, ratio, peak in rows],
    )


if __name__ == "__main__":
    main()
