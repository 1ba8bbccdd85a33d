import pickle

import numpy as np
import pytest

from hsiscale.grid import Window
from tests.formats.cube_files import cut, opened, pixels, random_cube, refusal

CUBE = random_cube()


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
