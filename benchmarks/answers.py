"""Time `areas`, `export` and `report` on a simulated 100-megapixel result with 2,000 parcels.

python -m benchmarks.answers [--side PIXELS]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import shapely
from affine import Affine
from pyproj import CRS, Transformer

import hsiscale
from benchmarks.timing import measure, print_table
from hsiscale.analysis.polygons import write_layer
from hsiscale.classes import ClassTable, CropClass
from hsiscale.formats.overlay import LON_LAT
from hsiscale.grid import Grid, Tiling
from hsiscale.inference.tile_map import TileMap
from hsiscale.location import Location
from hsiscale.store.result import Result, ResultSummary

ACROSS, DOWN, CLASSES, TILE = 50, 40, 12, 768
TRANSFORM = Affine(0.1, 0, 500_000, 0, -0.1, 5_300_000)


def make_result(path, side):
    """Fields with wavy edges, 1% of specks, patches of unfamiliar ground and noisy confidence."""
    random = np.random.default_rng(0)
    classes = ClassTable(map(CropClass.of, range(1, CLASSES + 1)))
    grid = Grid(side, side, TRANSFORM, CRS(32632).to_wkt())
    result = Result(Location.of(path), grid, classes, 384, "simulated", "none")
    crops = random.integers(CLASSES, size=(DOWN + 1, ACROSS + 1), dtype=np.int16)
    colors = np.array([each.rgb for each in classes], np.uint8)
    specks = random.random((TILE, TILE)) < 0.01
    strange = np.kron(random.random((TILE // 32, TILE // 32)) < 0.03, np.ones((32, 32), np.uint8))
    for window in Tiling(grid.window, TILE):
        rows, cols = np.ogrid[window.slices]
        down = ((rows + (3 * np.sin(cols / 9)).astype(int)) * DOWN // side).clip(0)
        across = ((cols + (3 * np.sin(rows / 9)).astype(int)) * ACROSS // side).clip(0)
        part = np.s_[: window.height, : window.width]
        index = (crops[down, across] + specks[part]) % CLASSES
        confidence = random.integers(220, 251, window.shape, np.uint8)
        preview = colors[index[window.every(result.preview_step)]]
        result.write_tile(window, TileMap(index, confidence, strange[part], preview))
    result.commit(ResultSummary(np.ones(1, np.float32), None, np.zeros((0, 2), np.int32)), "")


def make_parcels(path, side, count):
    """Slanted quadrilaterals, in longitude and latitude."""
    cells = np.indices((ACROSS, DOWN)).reshape(2, -1).T[:count, None]
    corners = np.add(cells, [(0.03, 0.01), (0.99, 0.03), (0.97, 0.99), (0.01, 0.97)]) * side
    x, y = TRANSFORM @ (corners[..., 0] / ACROSS, corners[..., 1] / DOWN)
    points = np.stack(Transformer.from_crs(32632, 4326, always_xy=True).transform(x, y), axis=-1)
    names = {"name": np.array([f"P{n}" for n in range(count)], object)}
    write_layer(path, "parcels", "Polygon", shapely.polygons(points), names, LON_LAT)


def run(command, *arguments):
    getattr(hsiscale, command)(*arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=10_000)
    side = parser.parse_args().side
    with tempfile.TemporaryDirectory() as name:
        folder, started = Path(name), time.perf_counter()
        result, parcels, one = (folder / each for each in ("r.zarr", "all.gpkg", "one.gpkg"))
        make_result(result, side)
        make_parcels(parcels, side, ACROSS * DOWN)
        make_parcels(one, side, 1)
        print(f"{side**2 / 1e6:g} megapixels, made in {time.perf_counter() - started:.0f} s\n")
        jobs = {
            "`areas`": ("areas", result),
            "`areas`, 2,000 parcels": ("areas", result, parcels),
            "`areas`, one parcel": ("areas", result, one),
            "`export` .tif": ("export", result, folder / "map.tif"),
            "`export` .gpkg": ("export", result, folder / "fields.gpkg"),
            "`report`, 2,000 parcels": ("report", result, folder / "report.html", parcels),
        }
        timed = ((title, measure(run, *job, repeats=1)) for title, job in jobs.items())
        rows = [(title, f"{each.seconds:.1f}", f"{each.peak_mib:.0f}") for title, each in timed]
        print_table(("command", "seconds", "peak MiB"), rows)


if __name__ == "__main__":
    main()
