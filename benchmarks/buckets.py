"""What a hectare costs on S3 and on a disk: core seconds, requests and stored bytes.

    python -m benchmarks.buckets

The flight is simulated, at 0.1 m, and the model is trained briefly. The server is the tests'
SeaweedFS on loopback, so a real network's latency is not in these figures.
"""

import argparse
import logging
import os
import tempfile
import time

import hsiscale
from benchmarks.simulated import write_flight
from benchmarks.timing import machine, print_table
from hsiscale.location import Location
from hsiscale.progress import log
from tests.s3_server import BUCKET, Link, aws_environment, s3_server

WIDTH = 768


def core_seconds(work, repeats):
    """The best run's. The server's own work is left out, as a cloud's would be."""
    times = []
    for _ in range(repeats):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return min(times)


def megabytes(place):
    size = place.stat().size if place.is_file() else sum(stat.size for _, stat in place.walk())
    return size / 1e6


def steps_in(root, model):
    source, cube = root / "simulated.hdr", root / "cube.zarr"
    options = {"overwrite": True, "workers": 2}
    return {
        "ingest": lambda: hsiscale.ingest(source, cube, overwrite=True, workers=2),
        "segment a cube": lambda: hsiscale.segment(cube, model, root / "map.zarr", **options),
        "segment ENVI": lambda: hsiscale.segment(source, model, root / "map.zarr", **options),
    }


def main(height, repeats):
    hectares = height * WIDTH / 1e6
    log.setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder, s3_server() as endpoint, Link(endpoint) as link:
        disk, bucket = Location.of(folder), Location.of(f"s3://{BUCKET}/flight")
        os.environ.update(aws_environment(endpoint))
        header, labels = write_flight(f"{folder}/small", 192, 192)
        cube = hsiscale.ingest(header, disk / "small.zarr", labels=labels)
        model = hsiscale.train(cube, disk / "model", settings={"steps": 40}, workers=1)
        write_flight(folder, height, WIDTH)
        for name in ("simulated.hdr", "simulated.bil"):
            with (bucket / name).written_locally() as path:
                path.symlink_to((disk / name).path)
        rows, on_disk = [], steps_in(disk, model)
        for name, on_s3 in steps_in(bucket, model).items():
            os.environ["AWS_ENDPOINT_URL"] = link.endpoint
            link.requests.clear()
            on_s3()  # counts the requests, and warms up
            os.environ["AWS_ENDPOINT_URL"] = endpoint
            seconds = [
                f"{core_seconds(each, repeats) / hectares:.2f}" for each in (on_disk[name], on_s3)
            ]
            rows.append([name, *seconds, len(link.requests)])
        print(f"{machine()}; {hectares:.2f} hectares")
        print_table(["step", "core s/ha on a disk", "on S3", "requests in all"], rows)
        hsiscale.export(disk / "map.zarr", disk / "map.tif")
        stored = ("simulated.bil", "cube.zarr", "map.zarr", "map.tif")
        sizes = [[name, f"{megabytes(disk / name) / hectares:.3f}"] for name in stored]
        print_table(["stored", "MB/ha"], sizes)
        link.shutdown()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--height", type=int, default=3072)
    parser.add_argument("--repeats", type=int, default=3)
    main(**vars(parser.parse_args()))
