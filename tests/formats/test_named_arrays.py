"""Zarr and NetCDF cubes, as xarray, rioxarray, h5py and zarr write them."""

import itertools
import pickle

import h5py
import numcodecs
import numpy as np
import pytest
import rasterio.shutil
import rioxarray
import xarray as xr
import zarr
from affine import Affine
from pyproj import CRS

import hsiscale
from hsiscale.errors import InputError
from hsiscale.formats import limits
from hsiscale.formats.flight import find_strips
from hsiscale.formats.sources import open_raster
from hsiscale.grid import Window
from hsiscale.location import Location
from tests.formats.cube_files import (
    UTM,
    cut,
    opened,
    pixels,
    random_cube,
    refusal,
    write_envi,
    write_tiff,
)

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")

CUBE = random_cube(dtype="int16")
NM = list(range(400, 1001, 100))


def dataset(values=CUBE, **attributes):
    coordinates = {
        "x": UTM.c + UTM.a * (np.arange(30) + 0.5),
        "y": UTM.f + UTM.e * (np.arange(20) + 0.5),
        "band": ("band", np.divide(NM, 1000), {"units": "um"}),
    }
    return xr.Dataset({"cube": (("y", "x", "band"), values, attributes)}, coordinates)


@pytest.fixture(params=["zarr 2", "zarr 3", "h5netcdf", "scipy"])
def save(request, tmp_path):
    def write(data):
        if request.param.startswith("zarr"):
            version = int(request.param[-1])
            data.to_zarr(tmp_path / "a.zarr", mode="w", zarr_format=version)
            return tmp_path / "a.zarr"
        data.to_netcdf(tmp_path / "a.nc", engine=request.param)
        return tmp_path / "a.nc"

    return write


def test_dimensions_come_in_any_order(save):
    placed = dataset().rio.write_crs(32632).expand_dims(time=[np.datetime64("2024-06-30T10:15")])
    for order in itertools.permutations(("y", "x", "band")):
        scene = opened(save(placed.transpose("time", *order)))
        assert np.array_equal(pixels(scene), CUBE)
    assert scene.bands.wavelengths_nm == tuple(NM)
    assert (scene.grid.transform, CRS(scene.grid.crs_wkt).to_epsg()) == (UTM, 32632)
    assert scene.acquired == "2024-06-30T10:15:00"
    travelled = pickle.loads(pickle.dumps(scene.read))
    assert np.array_equal(travelled(Window(3, 5, 4, 9)), CUBE[3:7, 5:14])


def test_ascending_y_keeps_each_pixel_in_place(save):
    scene = opened(save(dataset().rio.write_crs(32632).rio.write_transform(UTM).sortby("y")))
    assert np.array_equal(pixels(scene), CUBE[::-1])
    assert scene.grid.transform @ (0.5, 19.5) == UTM @ (0.5, 0.5)


def test_latitude_and_longitude_need_no_grid_mapping(save):
    data = dataset().rename(x="lon", y="lat")
    grid = opened(
        save(data.assign_coords(lon=np.arange(30) / 1e3, lat=48 - np.arange(20) / 1e3))
    ).grid
    assert CRS(grid.crs_wkt).to_epsg() == 4326
    assert grid.transform[:6] == pytest.approx((1e-3, 0, -5e-4, 0, -1e-3, 48.0005))


@pytest.mark.parametrize(
    "marks",
    [
        {"missing_value": [-1, -2]},
        {"_FillValue": -1, "valid_min": 0},
        {"valid_range": [0, 300]},
        {"valid_range": [1.0, 4.0]},
    ],
)
def test_every_kind_of_missing_value_is_no_data(save, marks):
    values = CUBE.copy()
    values[0, :2] = [[-1], [-2]]
    scene = opened(save(dataset(values, scale_factor=0.01, add_offset=1.0, **marks)))
    assert np.flatnonzero(~scene.bands.measured(pixels(scene))).tolist() == [0, 1]
    assert np.allclose(scene.bands.physical(pixels(scene))[1:], CUBE[1:] * 0.01 + 1)


def test_a_few_values_beyond_the_valid_range_are_kept(save):
    values = (CUBE / 250).astype(np.float32)
    values[0, 0, 0], values[0, 1, 5:], values[0, 2] = -0.002, 1.06, -9999
    scene = opened(save(dataset(values, valid_range=[0.0, 1.0])))
    measured = scene.bands.measured(pixels(scene))
    assert np.flatnonzero(~measured).tolist() == [2]
    assert np.array_equal(pixels(scene)[measured], values[measured])


@pytest.mark.parametrize(("version", "chunk"), [(2, "cube/1.0.0"), (3, "cube/c/1/0/0")])
def test_chunks_that_a_store_lacks_are_told_of(tmp_path, version, chunk):
    store, encoding = tmp_path / "a.zarr", {"cube": {"chunks": (10, 10, 7)}}
    dataset().to_zarr(store, zarr_format=version, encoding=encoding)
    assert opened(store).notes == ()
    (store / chunk).unlink()
    assert opened(store).notes[0].startswith("1 of its chunks")


def test_several_label_images_ask_for_the_labels_option(save):
    images = dataset().isel(band=0)
    path = Location.of(save(images.assign(other=images.cube)))
    for variable in (None, "absent"):
        with pytest.raises(InputError, match="with --label-variable"):
            open_raster(path, variable)


def test_unsigned_values_in_a_signed_type(save):
    scene = opened(save(dataset(-CUBE, _Unsigned="true")))
    assert np.array_equal(pixels(scene), 65536 - CUBE.astype(int))


def test_what_is_ambiguous_or_unplaceable_is_refused(save):
    assert "--variable" in refusal(save(dataset().assign(other=dataset().cube)))
    assert "time" in refusal(save(dataset().expand_dims(time=2)))
    assert "grid mapping" in refusal(save(dataset(grid_mapping="lost")))
    uneven = save(dataset().rio.write_crs(32632).isel(x=[0, 1, 2, 9]))
    assert "evenly spaced" in refusal(uneven)
    assert opened(uneven, pixel_size_m=2).grid.pixel_size_m == 2


@pytest.mark.parametrize("rotation", [None, 0, 30])
def test_our_own_cube_sliced_by_xarray_opens_in_its_new_place(tmp_path, save, rotation):
    place = f"{{UTM, 1, 1, 510000.3, 5320000.7, 0.1, 0.1, 32, North, rotation={rotation}}}"
    header = write_envi(
        tmp_path / "in.bil",
        CUBE,
        map_info=None if rotation is None else place,
        wavelength=NM,
        fwhm=list(range(1, 8)),
        bbl=[1, 1, 0, 1, 1, 1, 1],
        data_gain_values=list(range(1, 8)),
        data_offset_values=[5] * 7,
        data_ignore_value=-9999,
        acquisition_time="2024-06-30",
    )
    whole = opened(header)
    hsiscale.ingest(header, tmp_path / "own.zarr", engine="local", pixel_size=0.2)
    own = xr.open_zarr(tmp_path / "own.zarr", mask_and_scale=False).drop_encoding()
    part = opened(save(own.isel(y=slice(4, 15), x=slice(7, 27, 2), band=slice(1, 6))))
    bands = part.bands
    assert np.array_equal(
        bands.physical(pixels(part)), whole.bands.physical(CUBE)[4:15, 7:27:2, 1:6]
    )
    assert (bands.wavelengths_nm, bands.fwhm_nm) == (tuple(NM[1:6]), (2, 3, 4, 5, 6))
    assert (bands.bad, bands.nodata, part.acquired) == ((1,), -9999, "2024-06-30")
    assert part.grid.crs_wkt == whole.grid.crs_wkt
    if rotation is None:
        assert (part.grid.transform, part.grid.pixel_size_m) == (None, pytest.approx(0.2 * 2**0.5))
    else:
        assert part.grid.transform == whole.grid.transform @ Affine(2, 0, 6.5, 0, 1, 4)


@pytest.mark.parametrize("chunks", [(1, 200, 210), (7, 5, 210), (3, 33, 17)])
def test_any_chunking_reads_right_in_little_memory(tmp_path, monkeypatch, chunks):
    monkeypatch.setattr(limits, "WINDOW_BYTES", 1 << 17)
    cube = random_cube((200, 210, 7))
    zarr.create_array(tmp_path / "a.zarr", data=cube.transpose(2, 0, 1), chunks=chunks)
    scene = opened(tmp_path / "a.zarr", band_axis=0)
    assert scene.read_shape == (96, 96)
    assert np.array_equal(scene.read(Window(90, 100, 96, 96)), cube[90:186, 100:196])


@pytest.mark.parametrize("engine", ["h5netcdf", "scipy"])
def test_truncated_netcdf_is_refused(tmp_path, engine):
    dataset().to_netcdf(tmp_path / "a.nc", engine=engine)
    cut(tmp_path / "a.nc")
    assert "incomplete" in refusal(tmp_path / "a.nc")


def test_files_that_reach_outside_themselves_are_refused(tmp_path):
    with h5py.File(tmp_path / "link.h5", "w") as file:
        file["cube"] = h5py.ExternalLink("other.h5", "cube")
    with h5py.File(tmp_path / "raw.h5", "w") as file:
        file.create_dataset("cube", CUBE.shape, "i2", external=[("other.bin", 0, CUBE.nbytes)])
    assert "external link" in refusal(tmp_path / "link.h5")
    assert "external or virtual storage" in refusal(tmp_path / "raw.h5")
    zarr.create_array(tmp_path / "a.zarr", data=CUBE, zarr_format=2, compressors=numcodecs.Pickle())
    assert "pickle" in refusal(tmp_path / "a.zarr")


def test_a_reversed_slice_of_a_rotated_grid(save):
    rotated = UTM @ Affine.rotation(30)
    data = dataset().assign_coords(x=np.arange(30) + 0.5, y=np.arange(20) + 0.5)
    data = data.rio.write_crs(32632).rio.write_transform(rotated)
    grid = opened(save(data.isel(y=slice(None, None, -1), x=slice(4, None, 2)))).grid
    assert grid.transform @ (5.5, 7.5) == pytest.approx(rotated @ (14.5, 12.5), abs=1e-6)


def test_a_damaged_chunk_is_reported(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=CUBE, chunks=(8, 8, 2))
    cut(tmp_path / "a.zarr/c/0/0/0")
    with pytest.raises(InputError, match="damaged"):
        pixels(opened(tmp_path / "a.zarr"))


def test_a_rotated_geotiff_cropped_by_rioxarray(tmp_path, save):
    rotated = UTM @ Affine.rotation(20)
    with rioxarray.open_rasterio(write_tiff(tmp_path / "a.tif", CUBE, transform=rotated)) as whole:
        scene = opened(save(whole[:, 3:, 5:].to_dataset(name="cube")))
    assert scene.grid.transform == rotated @ Affine.translation(5, 3)


def test_cubes_that_gdal_converted(tmp_path):
    source = write_tiff(tmp_path / "a.tif", CUBE)
    rasterio.shutil.copy(source, tmp_path / "a.zarr", driver="Zarr")
    assert opened(tmp_path / "a.zarr").grid == opened(source).grid
    rasterio.shutil.copy(source, tmp_path / "a.nc", driver="netCDF")
    assert "Band1" in refusal(tmp_path / "a.nc")
    kept = [each.location.name for each in find_strips(Location.of(tmp_path)).strips]
    assert kept == ["a.nc", "a.tif"]  # what cannot be opened is never taken for a copy
