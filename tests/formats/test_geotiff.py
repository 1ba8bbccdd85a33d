import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rasterio
from PIL import Image
from pyproj import CRS
from rasterio.control import GroundControlPoint

from hsiscale.formats import limits
from hsiscale.formats.chunked import StagedReader
from hsiscale.formats.sources import open_raster
from hsiscale.grid import Tiling
from hsiscale.location import Location
from tests.formats.cube_files import UTM, cut, opened, pixels, random_cube, refusal, write_tiff

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

SHOWN = np.arange(600).reshape(20, 30) % 7 > 0
BARE = {"crs": None, "transform": None}
LAYOUTS = [
    {},
    {"interleave": "band", "endianness": "big"},
    {"compress": "lzw", "bigtiff": "yes"},
    {"compress": "deflate", "interleave": "band", "blockysize": 200},
    {"tiled": True, "blockxsize": 32, "blockysize": 32},
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_threads_read_bounded_windows_and_a_cut_file_is_refused(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(limits, "WINDOW_BYTES", 200_000)
    cube = random_cube((200, 300, 7))
    path = write_tiff(tmp_path / "a.tif", cube, **layout)
    scene = opened(path)
    assert np.prod(scene.read_shape) * 14 <= 200_000
    assert isinstance(scene.read, StagedReader) == ("compress" in layout)
    windows = Tiling(scene.grid.window, 70, 110)
    with ThreadPoolExecutor(4) as pool:
        blocks = list(pool.map(pickle.loads(pickle.dumps(scene.read)), windows))
    assert all(np.array_equal(b, cube[w.slices]) for w, b in zip(windows, blocks, strict=True))
    cut(path, 0.999)
    assert "truncated" in refusal(path)


def test_masks_and_scales(tmp_path):
    mask = np.indices((20, 30))[0] > 4

    def edit(dataset):
        dataset.scales, dataset.offsets = [0.5] * 7, [1] * 7
        dataset.write_mask(mask)

    scene = opened(write_tiff(tmp_path / "a.tif", edit=edit, nodata=65535))
    assert np.array_equal(pixels(scene), np.where(mask[..., None], random_cube(), 65535))
    assert (scene.bands.gains, scene.bands.offsets) == ((0.5,) * 7, (1,) * 7)


def test_a_vrt_is_not_followed(tmp_path):
    write_tiff(tmp_path / "other.tif")
    (tmp_path / "a.tif").write_text(
        '<VRTDataset rasterXSize="30" rasterYSize="20"><VRTRasterBand><SimpleSource>'
        f"<SourceFilename>{tmp_path}/other.tif</SourceFilename>"
        "</SimpleSource></VRTRasterBand></VRTDataset>"
    )
    assert "not a GeoTIFF" in refusal(tmp_path / "a.tif")


def test_control_points_and_world_files(tmp_path):
    corners = [(0, 0), (30, 0), (0, 20), (30, 20)]
    points = [GroundControlPoint(row, col, *(UTM @ (col, row))) for col, row in corners]
    path = write_tiff(tmp_path / "a.tif", transform=None, gcps=points)
    assert opened(path).grid.transform.almost_equals(UTM)
    points[0].x += 9
    assert "GCPs" in refusal(write_tiff(path, transform=None, gcps=points))
    assert opened(path, pixel_size_m=0.5).grid.pixel_size_m == 0.5
    write_tiff(path, transform=None)
    (tmp_path / "a.tfw").write_text("0.5\n0\n0\n-0.5\n510000.25\n5319999.75\n")
    grid = opened(path).grid
    assert grid.georeferenced and grid.transform == UTM


@pytest.mark.parametrize(("epsg", "nodata", "name"), [(32632, 7, "Maize"), (32633, None, None)])
def test_an_aux_file_fills_gaps_unless_it_is_stale(tmp_path, epsg, nodata, name):
    image = random_cube((20, 30, 1), "uint8")
    path = write_tiff(tmp_path / "a.tif", image, lambda d: d.write_colormap(1, {1: (255, 0, 0)}))
    (tmp_path / "a.tif.aux.xml").write_text(
        f'<PAMDataset><SRS>EPSG:{epsg}</SRS><PAMRasterBand band="1"><NoDataValue>7</NoDataValue>'
        "<CategoryNames><Category/><Category>Maize</Category></CategoryNames>"
        "</PAMRasterBand></PAMDataset>"
    )
    scene = open_raster(Location.of(path))
    assert (scene.bands.nodata, scene.categories[1]) == (nodata, (name, "#ff0000"))


@pytest.mark.parametrize("share", [0.001, 0.05, 0.7, 0.999])
@pytest.mark.parametrize(
    "layout",
    [{}, {"interleave": "band", "bigtiff": "yes"}, {"endianness": "big"}, {"driver": "COG"}],
)
def test_a_truncated_file_is_refused_on_opening(tmp_path, layout, share):
    path = write_tiff(tmp_path / "a.tif", **layout)
    assert np.array_equal(pixels(opened(path)), random_cube())
    cut(path, share)
    assert "truncated" in refusal(path)


@pytest.mark.parametrize("nodata", [None, 0, 9999])
@pytest.mark.parametrize("internal", [True, False])
def test_masked_pixels_are_no_data(tmp_path, internal, nodata):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal):
        path = write_tiff(tmp_path / "a.tif", edit=lambda d: d.write_mask(SHOWN), nodata=nodata)
    assert (tmp_path / "a.tif.msk").exists() != internal
    scene = opened(path)
    assert np.array_equal(scene.bands.measured(pixels(scene)), SHOWN)
    assert np.array_equal(pixels(scene)[SHOWN], random_cube()[SHOWN])


def test_masked_labels_differ_from_class_zero(tmp_path):
    path = write_tiff(
        tmp_path / "a.tif", np.zeros((20, 30, 1), "u1"), lambda d: d.write_mask(SHOWN)
    )
    assert np.array_equal(pixels(open_raster(Location.of(path)))[..., 0] == 0, SHOWN)


@pytest.mark.parametrize("name", ["a.tfw", "a.TFW", "a.tifw", "a.wld"])
def test_a_world_file_places_only_an_unplaced_image(tmp_path, name):
    (tmp_path / name).write_text("2\r\n0\r\n0\r\n-2\r\n500001,0\r\n4999999\r\n\r\n")
    (tmp_path / "a.prj").write_text(CRS(32633).to_wkt("WKT1_ESRI"))
    grid = opened(write_tiff(tmp_path / "a.tif", **BARE)).grid
    assert grid.transform[:6] == (2, 0, 500_000, 0, -2, 5_000_000)
    assert CRS(grid.crs_wkt).to_epsg() == 32633
    (tmp_path / name).write_text("2 0 0")
    assert name in refusal(tmp_path / "a.tif")
    assert opened(write_tiff(tmp_path / "a.tif")).grid.transform == UTM


def test_an_envi_header_beside_the_image_is_honoured(tmp_path):
    path = write_tiff(tmp_path / "a.tif", **BARE)
    text = (
        "ENVI\nsamples = 30\nlines = 20\nbands = 7\nfile type = TIFF\ndata ignore value = 9\n"
        "wavelength = {400, 500, 600, 700, 800, 900, 1000}\nreflectance scale factor = 100\n"
        "map info = {UTM, 1, 1, 510000, 5320000, 0.5, 0.5, 32, North, WGS-84}\n"
    )
    (tmp_path / "a.hdr").write_text(text)
    for scene in (opened(path), opened(tmp_path / "a.hdr")):
        assert scene.bands.wavelengths_nm[-1] == 1000
        assert (scene.bands.nodata, scene.bands.gains[0], scene.grid.transform) == (9, 0.01, UTM)
    (tmp_path / "a.hdr").write_text(text.replace("lines = 20", "lines = 21"))
    assert "`lines`" in refusal(path)
    (tmp_path / "a.bil").touch()
    assert opened(path).bands.wavelengths_nm is None


def test_tags_give_the_time_and_scale(tmp_path):
    def edit(dataset):
        dataset.update_tags(reflectance_scale_factor=10000, TIFFTAG_DATETIME="2026:01:01 00:00:00")
        dataset.update_tags(ns="IMAGERY", ACQUISITIONDATETIME="2024-06-30 10:15:00")

    scene = opened(write_tiff(tmp_path / "a.tif", edit=edit))
    assert (scene.acquired, scene.bands.gains) == ("2024-06-30T10:15:00", (1e-4,) * 7)


def test_what_would_be_misread_is_refused_by_name(tmp_path):
    page = Image.new("L", (30, 20), 5)
    page.save(tmp_path / "a.tif", save_all=True, append_images=[page] * 6)
    assert "multi-page" in refusal(tmp_path / "a.tif")
    page.save(tmp_path / "a.tif", tiffinfo={274: 3})
    assert "Orientation" in refusal(tmp_path / "a.tif")
