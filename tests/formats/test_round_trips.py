"""Each format through `ingest`, and back out through plain xarray and rioxarray."""

import warnings

import numpy as np
import pytest
import rioxarray  # noqa: F401
import xarray as xr
from affine import Affine

import hsiscale
from tests.formats.cube_files import UTM, opened, pixels, random_cube, write_envi, write_tiff
from tests.formats.test_matlab import write_mat

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")

CUBE = random_cube((100, 110, 7), "int16")
ROTATED = UTM @ Affine.rotation(-30)
MAP_INFO = ["UTM", 1, 1, UTM.c, UTM.f, 0.5, 0.5, 32, "North"]


def saved(path, write):
    write(path)
    return path


def placed():
    x, y = UTM.c + 0.5 * (np.arange(110) + 0.5), UTM.f - 0.5 * (np.arange(100) + 0.5)
    cube = xr.DataArray(CUBE, {"y": y, "x": x}, ("y", "x", "band"), "cube")
    return cube.transpose("band", ...).rio.write_crs(32632)


SOURCES = {
    "bil": (lambda at: write_envi(at / "a.bil", CUBE, map_info=MAP_INFO), UTM),
    "bip": (lambda at: write_envi(at / "a.bip", CUBE, interleave="bip"), None),
    "rotated bsq": (
        lambda at: write_envi(
            at / "a", CUBE, interleave="bsq", map_info=[*MAP_INFO, "rotation=30"]
        ),
        ROTATED,
    ),
    "striped": (lambda at: write_tiff(at / "a.tif", CUBE), UTM),
    "tiled": (lambda at: write_tiff(at / "a.tif", CUBE, tiled=True, transform=ROTATED), ROTATED),
    "npy": (lambda at: saved(at / "a.npy", lambda path: np.save(path, CUBE)), None),
    "mat 7": (lambda at: write_mat(at / "a.mat", "7", cube=CUBE), None),
    "mat 7.3": (lambda at: write_mat(at / "a.mat", "7.3", cube=CUBE), None),
    "netcdf": (lambda at: saved(at / "a.nc", placed().to_netcdf), UTM),
    "zarr": (lambda at: saved(at / "a.zarr", placed().to_zarr), UTM),
}


@pytest.mark.parametrize("name", SOURCES)
def test_values_and_place_survive_with_no_warning(tmp_path, name):
    write, transform = SOURCES[name]
    source = write(tmp_path)
    with warnings.catch_warnings(record=True, action="always") as caught:
        hsiscale.ingest(source, tmp_path / "out.zarr", engine="local")
        cube = xr.open_zarr(tmp_path / "out.zarr", decode_coords="all").reflectance.load()
    assert [str(each.message) for each in caught] == []
    assert cube.dtype == CUBE.dtype and np.array_equal(cube, CUBE)
    assert (cube.rio.crs and cube.rio.crs.to_epsg()) == (transform and 32632)
    if transform:
        assert cube.rio.transform().almost_equals(transform, 1e-6)


@pytest.mark.parametrize("dtype", ["int16", "float32"])
@pytest.mark.parametrize("name", ["again.zarr", "again.nc"])
def test_a_cube_that_xarray_decoded_cropped_and_saved_means_the_same(tmp_path, name, dtype):
    values = CUBE.astype(dtype)
    values[:20] = -9999
    keys = {"data_ignore_value": -9999, "reflectance_scale_factor": 1000, "map_info": MAP_INFO}
    hsiscale.ingest(write_envi(tmp_path / "a", values, **keys), tmp_path / "a.zarr", engine="local")
    part = xr.open_zarr(tmp_path / "a.zarr", chunks=None).isel(y=slice(10, 50), x=slice(5, 60))
    (part.to_netcdf if name.endswith(".nc") else part.to_zarr)(tmp_path / name)
    scene = opened(tmp_path / name)
    assert np.allclose(scene.bands.physical(pixels(scene))[10:], CUBE[20:50, 5:60] / 1000)
    assert not scene.bands.measured(pixels(scene))[:10].any()
    hsiscale.ingest(tmp_path / name, tmp_path / "b.zarr", engine="local")
    cube = xr.open_zarr(tmp_path / "b.zarr", decode_coords="all")
    assert cube.rio.transform() == UTM @ Affine.translation(5, 10)
