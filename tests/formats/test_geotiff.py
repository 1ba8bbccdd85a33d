import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from rasterio.control import GroundControlPoint

from hsiscale.formats import geotiff, limits
from hsiscale.formats.chunked import StagedReader
from hsiscale.formats.sources import open_raster
from hsiscale.grid import Tiling
from hsiscale.location import Location
from tests.formats.cube_files import UTM, cut, opened, pixels, random_cube, refusal, write_tiff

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


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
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


def test_reading_through_an_open_file_as_on_s3(tmp_path):
    class Remote(Location):
        is_local = False

        def open(self):
            return (tmp_path / self.name).open("rb")

    scene = opened(write_tiff(tmp_path / "a.tif", compress="lzw"))
    read = geotiff.TiffReader(Remote("s3://bucket/a.tif"), tuple(range(1, 8)), None, False, None)
    assert np.array_equal(read(scene.grid.window), random_cube())
