"""Files that other people's cameras and programs wrote, against their recorded sums."""

import numpy as np
import pytest
import scipy.io
from pyproj import CRS

from hsiscale.formats.envi_header import Header
from hsiscale.formats.envi_map import read_grid
from hsiscale.formats.sources import open_raster
from hsiscale.location import Location
from tests.formats.cube_files import opened, pixels, refusal

CUBES = {
    "indian_pines/cube.npy": ((145, 145, 200), 11153296207),
    "envi/headwall_dark/darkReference": ((1, 1600, 978), 21861997),
    "envi/corn_kernel/*.raw": ((31, 43, 580), 465077677),
    "envi/specim_fenix/*.dat": ((1, 384, 363), 14871.9736),
    "envi/aviris_ng/*.hdr": ((10, 10, 425), 111813.1679),
    "envi/gamsberg/*.hdr": ((25, 10, 189), 193859934.67),
    "envi/gdal/aea.dat": ((3, 434, 1), 195997),
    "envi/gdal/aea_compressed.hdr": ((3, 434, 1), 195997),
    **{f"envi/gdal/*_{i}.img": ((49, 50, 3), 448487) for i in ("bil", "bip", "bsq")},
    "envi/gdal/*bigendian.dat": ((20, 20, 1), 50706),
    "envi/gdal/rotation.img": ((1, 1, 1), 88),
    "envi/gdal/testenviclasses": ((1, 1, 1), 97),
    "geotiff/2019*.tif": ((27, 10, 369), 130797540),
    "geotiff/OSBS*.tif": ((11, 11, 369), 57461603),
    "mat/Jasper*.mat": ((100, 100, 198), 2364404028),
}


@pytest.fixture
def real(shared):
    return lambda pattern: next((shared / "data").glob(pattern))


@pytest.mark.parametrize("pattern", CUBES)
def test_sums(real, pattern):
    values, (shape, total) = pixels(opened(real(pattern))), CUBES[pattern]
    assert values.shape == shape
    assert values.sum(dtype=float) == pytest.approx(total, abs=0.01)


def test_a_pixel_list_is_folded_column_by_column(real):
    path = real("mat/Jasper*.mat")
    assert (pixels(opened(path))[7, 3] == scipy.io.loadmat(path)["Y"][:, 307]).all()


@pytest.mark.parametrize(
    ("pattern", "shape", "total"),
    [("mat/Houston*", (210, 954, 1), 285559), ("labels/*.mat", (940, 475, 1), 2677066)],
)
def test_label_images(real, pattern, shape, total):
    values = pixels(open_raster(Location.of(real(pattern))))
    assert (values.shape, values.sum(dtype=float)) == (shape, total)


@pytest.mark.parametrize("folder", ["resonon_pika_l", "resonon_pika_gige"])
def test_a_header_alone_is_refused(real, folder):
    assert "data file" in refusal(real(f"envi/{folder}/*.hdr"))


def test_what_headers_say(real):
    def epsg(grid):
        return CRS(grid.crs_wkt).to_epsg()

    rotated = opened(real("envi/gdal/rotation.img")).grid
    expected = (1.098189, -2.466573, 736600.089, -2.466573, -1.098189, 4078126.75)
    assert np.allclose(rotated.transform[:6], expected, rtol=0, atol=1e-6)
    assert epsg(rotated) == 32612
    assert epsg(opened(real("envi/gdal/*bigendian.dat")).grid) == 26711
    assert epsg(opened(real("envi/gdal/*_bil.img")).grid) == 4326
    assert "Albers" in opened(real("envi/gdal/aea.dat")).grid.crs_wkt
    assert epsg(read_grid(Header.read(Location.of(real("envi/*gige/*.hdr"))), 3, 3)) == 32615
    assert opened(real("envi/specim_fenix/*.dat")).acquired == "2019-01-29T14:45:28+00:00"
    assert opened(real("envi/aviris_ng/*.hdr")).bands.quantity == "radiance"
    categories = opened(real("envi/gdal/testenviclasses")).categories
    assert categories == {0: ("Black", "#000000"), 1: ("White", "#ffffff")}
