"""NumPy, MATLAB, Zarr and NetCDF."""

import itertools
import pickle

import h5py
import numpy as np
import pytest
import scipy.io
import xarray as xr
import zarr
from affine import Affine
from numcodecs import Pickle
from pyproj import CRS

from hsiscale.errors import InputError
from hsiscale.grid import Window
from tests.formats.cube_files import UTM, cut, opened, pixels, random_cube, refusal

CUBE = random_cube()
CENTRES = tuple(400.0 + 10 * band for band in range(7))
WKT = CRS(32632).to_wkt()
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def assert_holds(scene, cube=CUBE):
    assert np.array_equal(pixels(scene), cube)
    window = Window(3, 5, 4, 2)
    block = pickle.loads(pickle.dumps(scene.read))(window)
    assert np.array_equal(block, cube[window.slices]) and block.dtype == scene.bands.dtype


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("axis", range(3))
def test_npy(tmp_path, order, axis):
    np.save(tmp_path / "a.npy", np.moveaxis(CUBE, 2, axis).astype(">u2", order=order))
    assert_holds(opened(tmp_path / "a.npy", band_axis=axis))


def test_npy_refusals(tmp_path):
    path = tmp_path / "a.npy"
    spectra = 1000 + 600 * np.sin(np.arange(40) / 4) + random_cube((50, 60, 40))
    for array, word in [
        (np.empty((2, 3, 4), object), "data type"),
        (CUBE[..., 0], "(y, x, band)"),
        (random_cube((7, 20, 20)), "--band-axis"),
        (spectra.transpose(2, 0, 1), "--band-axis"),
    ]:
        np.save(path, array)
        assert word in refusal(path)
    np.save(path, spectra)
    assert_holds(opened(path), spectra)
    cut(path)
    assert "truncated" in refusal(path)


def save_mat(path, version, **arrays):
    if version != "7.3":
        return scipy.io.savemat(path, arrays, do_compression=version == "7")
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=np.atleast_2d(array).T, compression="gzip")
    return None


@pytest.mark.parametrize("version", ["5", "7", "7.3"])
def test_matlab(tmp_path, version):
    path = tmp_path / "a.mat"
    save_mat(path, version, cube=CUBE, gt=CUBE[..., 0], wavelengths=CENTRES)
    assert_holds(opened(path))
    assert opened(path).bands.wavelengths_nm == CENTRES
    listed = CUBE.reshape(600, 7, order="F")
    for table in (listed, listed.T):
        save_mat(path, version, Y=table, nRow=np.uint8(20), nCol=np.uint8(30))
        assert_holds(opened(path))
    save_mat(path, version, one=CUBE, two=CUBE + 1)
    assert "--variable" in refusal(path)
    assert_holds(opened(path, variable="two"), CUBE + 1)
    cut(path)
    assert "truncated" in refusal(path)


def dataset(transform=UTM):
    x, y = np.arange(30) + 0.5, np.arange(20) + 0.5
    if not transform.b:
        x, y = transform.c + transform.a * x, transform.f + transform.e * y
    mapping = {"crs_wkt": WKT, "GeoTransform": " ".join(map(repr, transform.to_gdal()))}
    return xr.Dataset(
        {"reflectance": (("y", "x", "band"), CUBE, {"grid_mapping": "spatial_ref"})},
        {"x": x, "y": y, "wavelength": ("band", list(CENTRES)), "spatial_ref": ((), 0, mapping)},
    )


@pytest.fixture(params=["v2", "v3", "nc"])
def save(request, tmp_path):
    def write(data, **encoding):
        if request.param == "nc":
            data.to_netcdf(tmp_path / "a.nc", engine="h5netcdf", encoding={"reflectance": encoding})
            return tmp_path / "a.nc"
        path, version = tmp_path / "a.zarr", int(request.param[1])
        data.to_zarr(path, mode="w", zarr_format=version, encoding={"reflectance": encoding})
        return path

    return write


def test_named_dimensions_in_any_order(save):
    for order in itertools.permutations(("y", "x", "band")):
        scene = opened(save(dataset().transpose(*order)))
        assert_holds(scene)
        assert (scene.grid.transform, scene.grid.crs_wkt) == (UTM, WKT)
        assert (scene.bands.wavelengths_nm, scene.bands.nodata) == (CENTRES, None)


@pytest.mark.parametrize("transform", [UTM, UTM @ Affine.rotation(30)])
def test_a_slice_lies_where_its_coordinates_say(save, transform):
    scene = opened(save(dataset(transform).isel(y=slice(None, None, -1), x=slice(4, None, 2))))
    assert_holds(scene, CUBE[::-1, 4::2])
    for col, row in [(0, 0), (5, 7)]:
        there = transform @ (4.5 + 2 * col, 19.5 - row)
        assert scene.grid.transform @ (col + 0.5, row + 0.5) == pytest.approx(there, abs=1e-6)


@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_scale_fill_and_time(save, dtype):
    data = (dataset() * 0.5).expand_dims(time=[np.datetime64("2024-06-30T10:15")])
    scene = opened(save(data, dtype=dtype, scale_factor=0.5, _FillValue=-9999))
    assert_holds(scene)
    assert (scene.bands.gains, scene.bands.nodata) == ((0.5,) * 7, -9999)
    assert scene.acquired == "2024-06-30T10:15:00"


def test_ambiguity_and_uneven_coordinates_are_refused(save):
    assert "'time'" in refusal(save(dataset().expand_dims(time=2)))
    assert "evenly" in refusal(save(dataset().isel(x=[0, 1, 2, 9])))


def test_a_bare_zarr_array_and_a_damaged_chunk(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=CUBE, chunks=(8, 8, 2))
    assert_holds(opened(tmp_path / "a.zarr"))
    cut(tmp_path / "a.zarr/c/0/0/0")
    with pytest.raises(InputError, match="damaged"):
        pixels(opened(tmp_path / "a.zarr"))


def test_pickled_zarr_is_refused(tmp_path):
    zarr.create_array(
        tmp_path / "a.zarr", shape=CUBE.shape, dtype="u2", zarr_format=2, filters=[Pickle()]
    )
    assert "pickle" in refusal(tmp_path / "a.zarr")


def test_hdf5_never_reads_other_files(tmp_path):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w") as file:
        file["cube"] = h5py.ExternalLink("other.h5", "cube")
    assert "external link" in refusal(path)
    with h5py.File(path, "w") as file:
        file.create_dataset("cube", CUBE.shape, "u2", external=[(tmp_path / "other", 0, 8400)])
    assert "external or virtual" in refusal(path)
