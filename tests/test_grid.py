import numpy as np
import pytest
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from pyproj import CRS

from hsiscale.geodesy import pixel_area_m2, pixels_to_pixels
from hsiscale.grid import Grid, Tiling, Window

offsets, sizes, sides = st.integers(-60, 60), st.integers(0, 70), st.integers(1, 40)
windows = st.builds(Window, offsets, offsets, sizes, sizes)


def pixels(window):
    return {
        (r, c) for r in range(window.row, window.bottom) for c in range(window.col, window.right)
    }


@given(windows, sides, sides)
def test_tiles_cover_each_pixel_once_and_never_cross_the_lattice(area, height, width):
    tiles = list(Tiling(area, height, width))
    assert sum(tile.pixels for tile in tiles) == area.pixels
    assert set().union(*map(pixels, tiles)) == pixels(area)
    for tile in tiles:
        assert tile.row // height == (tile.bottom - 1) // height
        assert tile.col // width == (tile.right - 1) // width


@given(windows, windows)
def test_overlap_and_its_surround_make_up_a_window(one, other):
    overlap = one & other
    assert pixels(overlap) == pixels(one) & pixels(other)
    parts = one.around(overlap)
    assert set().union(*map(pixels, parts)) == pixels(one) - pixels(other)
    assert sum(part.pixels for part in parts) == one.pixels - overlap.pixels


@given(windows, sides)
def test_aligning_grows_a_window_as_little_as_it_can(window, multiple):
    aligned = window.aligned(multiple)
    growth = np.array([window.row, window.col, aligned.bottom, aligned.right]) - (
        aligned.row, aligned.col, window.bottom, window.right
    )  # fmt: skip
    assert ((growth >= 0) & (growth < multiple)).all()
    assert not any(edge % multiple for edge in (aligned.row, aligned.col, *aligned.shape))


@given(sides, sides, sides, st.integers(1, 9))
def test_tiles_subsample_to_the_whole_image_subsampled(height, width, tile_side, step):
    image = np.arange(height * width).reshape(height, width)
    whole = Window(0, 0, height, width)
    small = np.full(whole.subsampled(step).shape, -1)
    for tile in Tiling(whole, tile_side):
        small[tile.subsampled(step).slices] = image[tile.slices][tile.every(step)]
    assert np.array_equal(small, image[::step, ::step])


def test_a_million_tiles_are_worked_out_on_demand():
    tiling = Tiling(Window(0, 0, 96_000, 95_990), 96)
    assert len(tiling) == 1_000_000
    assert tiling[-1] == Window(95_904, 95_904, 96, 86)


@pytest.mark.parametrize(
    ("epsg", "transform", "hectares"),
    [
        (4326, Affine(1e-5, 0, 9, 0, -1e-5, 48.0005), 0.8298),
        (3857, Affine(1, 0, 1e6, 0, -1, 6_106_905), 0.4480),
        (32632, Affine(0.866, 0.5, 5e5, 0.5, -0.866, 53e5), 1.0008),
    ],
)
def test_pixel_areas_are_true_ground_areas(epsg, transform, hectares):
    grid = Grid(100, 100, transform, CRS.from_epsg(epsg).to_wkt())
    assert pixel_area_m2(grid, 50, 50) == pytest.approx(hectares, abs=2e-4)


def test_pixels_are_placed_on_a_grid_in_another_crs():
    utm = Grid(900, 900, Affine(0.1, 0, 5e5, 0, -0.1, 53e5), CRS.from_epsg(32632).to_wkt())
    degrees = Grid(9, 9, Affine(1e-6, 0, 9, 0, -1e-6, 47.853342), CRS.from_epsg(4326).to_wkt())
    # 9° E is the zone's central meridian, and northing 5,300,000 lies at 47.853342° N on it.
    assert pixels_to_pixels(degrees, utm) @ (0, 0) == pytest.approx((0, 0), abs=1)
