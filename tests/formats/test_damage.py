"""Whatever happens to a file's bytes, the outcome is a scene or a message."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hsiscale.errors import InputError
from hsiscale.grid import Window
from tests.formats.cube_files import opened, random_cube, write_tiff
from tests.formats.test_matlab import write_mat
from tests.formats.test_named_arrays import dataset

CUBE = random_cube()
WRITERS = {
    "a.tif": lambda path: write_tiff(path, CUBE, compress="lzw"),
    "v5.mat": lambda path: write_mat(path, "5", wl=range(400, 407), cube=CUBE),
    "v7.mat": lambda path: write_mat(path, "7", wl=range(400, 407), cube=CUBE),
    "classic.nc": lambda path: dataset().to_netcdf(path, engine="scipy"),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=150)
@given(changes=st.dictionaries(st.integers(0, 400), st.integers(0, 255), min_size=1, max_size=3))
def test_a_mangled_file(tmp_path_factory, name, changes):
    original = tmp_path_factory.getbasetemp() / name
    if not original.exists():
        WRITERS[name](original)
    content = bytearray(original.read_bytes())
    for at, value in changes.items():
        content[at] = value
    path = original.with_stem("mangled")
    path.write_bytes(content)
    with contextlib.suppress(InputError):
        scene = opened(path)
        window = Window(0, 0, 20, 30) & scene.grid.window
        assert scene.read(window).shape == (*window.shape, scene.bands.count)
