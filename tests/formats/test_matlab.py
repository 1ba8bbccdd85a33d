import pickle

import h5py
import numpy as np
import pytest
import scipy.io

from hsiscale.formats.sources import open_raster
from hsiscale.grid import Window
from hsiscale.location import Location
from tests.formats.cube_files import cut, opened, pixels, random_cube, refusal

CUBE = random_cube()


def write_mat(path, version, **arrays):
    if version != "7.3":
        scipy.io.savemat(path, arrays, do_compression=version == "7")
        return path
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=np.atleast_2d(values).T, compression="gzip")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    return path


@pytest.fixture(params=["5", "7", "7.3"])
def save(request, tmp_path):
    return lambda **arrays: write_mat(tmp_path / "a.mat", request.param, **arrays)


@pytest.mark.parametrize(
    "arrays",
    [
        {"cube": CUBE, "gt": CUBE[..., 0]},
        {"cube": CUBE.transpose(2, 0, 1).astype(float)},
        {"Y": CUBE.reshape(600, 7, order="F"), "nRow": np.uint8(20), "nCol": np.uint8(30)},
        {"Y": CUBE.reshape(600, 7, order="F").T, "nRow": 20.0, "nCol": 30.0},
    ],
)
def test_every_version_and_layout_gives_the_same_cube(save, arrays):
    scene = opened(save(**arrays, Wavelength=np.linspace(0.4, 1, 7)))
    assert np.array_equal(pixels(scene), CUBE)
    assert scene.bands.wavelengths_nm == pytest.approx(range(400, 1001, 100))
    travelled = pickle.loads(pickle.dumps(scene.read))
    assert np.array_equal(travelled(Window(3, 5, 4, 9)), CUBE[3:7, 5:14])


def test_label_maps_open_beside_a_cube(save):
    path = save(cube=CUBE, gt=CUBE[..., 0])
    assert np.array_equal(pixels(open_raster(Location.of(path))), CUBE[..., :1])


def test_ambiguous_and_bad_files_are_refused(save):
    path = save(first=CUBE + 1, second=CUBE)
    assert "--variable" in refusal(path)
    assert np.array_equal(pixels(opened(path, variable="second")), CUBE)
    cut(path)
    assert "truncated" in refusal(path, variable="first")
    assert "complex" in refusal(save(cube=CUBE * 1j))
    assert "6 wavelengths" in refusal(save(cube=CUBE, wl=np.arange(400, 1000, 100)))
