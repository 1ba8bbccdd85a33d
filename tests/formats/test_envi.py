import contextlib
import gzip
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyproj import CRS

from hsiscale.errors import InputError
from hsiscale.grid import Window
from hsiscale.location import Location
from tests.formats.cube_files import (
    DISK_AXES,
    cut,
    opened,
    pixels,
    random_cube,
    refusal,
    write_envi,
)

CUBE = random_cube()
UTM = ["UTM", 1, 1, 500000, 5300000, 1, 1, 32, "North", "WGS-84"]


@pytest.mark.parametrize("interleave", DISK_AXES)
@pytest.mark.parametrize("shape", [(20, 30, 7), (4, 6000, 3)])
def test_any_window(tmp_path, interleave, shape):
    cube = random_cube(shape)
    scene = opened(write_envi(tmp_path / "a.img", cube, interleave=interleave))
    read, rng = pickle.loads(pickle.dumps(scene.read)), np.random.default_rng(1)
    for _ in range(30):
        (row, bottom), (col, right) = (sorted(rng.integers(n + 1, size=2)) for n in shape[:2])
        window = Window(row, col, bottom - row, right - col)
        assert np.array_equal(read(window), cube[window.slices])


def test_frame_offsets_missing_lines_and_dark_frames(tmp_path):
    data = tmp_path / "a.raw"
    write_envi(data, major_frame_offsets=[3, 5], lines=None, autodarkstartline=17)
    data.write_bytes(b"".join(b"abc" + line.T.tobytes() + b"defgh" for line in CUBE))
    assert np.array_equal(pixels(opened(data)), CUBE[:17])


def test_gzip(tmp_path):
    data = tmp_path / "a.img"
    write_envi(data, file_compression=1)
    plain = data.read_bytes()
    data.write_bytes(gzip.compress(plain[:999]) + gzip.compress(plain[999:]))
    scene = opened(data)
    assert np.array_equal(pickle.loads(pickle.dumps(scene.read))(scene.grid.window), CUBE)
    cut(data)
    assert "truncated" in refusal(data)


def test_a_short_file_is_refused_with_both_sizes_even_after_opening(tmp_path):
    scene = opened(write_envi(tmp_path / "a.bil"))
    cut(tmp_path / "a.bil", 0.5)
    assert "8400 bytes and has 4200" in refusal(tmp_path / "a.bil")
    with pytest.raises(InputError, match="shorter"):
        pixels(scene)


def test_scaling_and_bad_bands(tmp_path):
    keys = {"data_gain_values": [2] * 7, "data_offset_values": [1] * 7, "bbl": [1] * 6 + [0]}
    bands = opened(write_envi(tmp_path / "a.bil", reflectance_scale_factor=100, **keys)).bands
    assert (bands.gains, bands.offsets) == ((0.02,) * 7, (0.01,) * 7)
    assert (bands.bad, bands.quantity) == ((6,), "reflectance")
    raw = write_envi(tmp_path / "b.bil", reflectance_scale_factor=4095, ceiling=4095)
    assert opened(raw).bands.quantity == "counts"


@pytest.mark.parametrize(
    ("keys", "word"),
    [
        ({"samples": 29}, "describes"),
        ({"data_type": 1}, "describes"),
        ({"bands": 10**9}, "limit"),
        ({"lines": 10**12}, "limit"),
        ({"byte_order": 2}, "byte order"),
        ({"minor_frame_offsets": [0, 4]}, "minor frame"),
        ({"file_type": "ENVI Meta File"}, "file type"),
        ({"file_compression": 2}, "compression"),
        ({"read_procedures": ["a", "b"]}, "read procedures"),
        ({"SAMPLES": 31}, "twice"),
        ({"description": "{open"}, "never closed"),
        ({"description": "x" * (5 << 20)}, "limit"),
        ({"bbl": [0] * 7}, "every band"),
        ({"reflectance_scale_factor": 0}, "positive"),
        ({"map_info": [*UTM[:9], "Martian"]}, "datum"),
        ({"map_info": [*UTM[:5], 0, 0, *UTM[7:]]}, "pixel size"),
        ({"map_info": ["Homemade", *UTM[1:7]]}, "projection"),
        ({"rpc_info": [1, 2]}, "--pixel-size"),
    ],
)
def test_refused_by_name(tmp_path, keys, word):
    assert word in refusal(write_envi(tmp_path / "a.bil", **keys))


@pytest.mark.parametrize(
    ("info", "epsg", "terms"),
    [
        ([*UTM, "rotation=30"], 32632, (0.866, 0.5, 5e5, 0.5, -0.866, 53e5)),
        ([*UTM[:6], 2, *UTM[7:], "rotation=90"], 32632, (0, 2, 5e5, 1, 0, 53e5)),
        (["UTM", 1, 1, 500, 5300, 1, 1, *UTM[7:], "units=Km"], 32632, (1e3, 0, 5e5, 0, -1e3, 53e5)),
        ([*UTM[:4], 4e6, 1, 1, 10, "S", "WGS-84"], 32610, (1, 0, 5e5, 0, -1, 4e6)),
        ([*UTM[:4], 7e6, 1, 1, 22, "S", "WGS-84"], 32722, (1, 0, 5e5, 0, -1, 7e6)),
        ([*UTM[:7], 15, "North", "North America 1983"], 26915, (1, 0, 5e5, 0, -1, 53e5)),
    ],
)
def test_map_info(tmp_path, info, epsg, terms):
    grid = opened(write_envi(tmp_path / "a.bil", map_info=info)).grid
    assert CRS(grid.crs_wkt).to_epsg() == epsg
    assert grid.transform[:6] == pytest.approx(terms, abs=1e-3)


def test_options_overrule_the_header(tmp_path):
    header = write_envi(tmp_path / "a.bil", wavelength=[400], rpc_info=[1])
    (tmp_path / "w.txt").write_text("\n".join(str(400 + 10 * band) for band in range(7)))
    listed = Location.of(tmp_path / "w.txt")
    scene = opened(header, wavelengths=listed, pixel_size_m=0.1, date="2024-06-30")
    assert scene.bands.wavelengths_nm[-1] == 460
    assert (scene.grid.pixel_size_m, scene.acquired) == (0.1, "2024-06-30")


KEYS = [
    "samples",
    "lines",
    "bands",
    "data type",
    "interleave",
    "byte order",
    "header offset",
    "file compression",
    "map info",
    "wavelength",
    "fwhm",
    "wavelength units",
    "bbl",
    "data ignore value",
    "reflectance scale factor",
    "classes",
    "major frame offsets",
    "autodarkstartline",
    "class lookup",
    "class names",
    "geo points",
    "pixel size",
    "coordinate system string",
    "projection info",
    "acquisition time",
    "data gain values",
    "band names",
]
ODD = "0 1 -1 7 1.5 1e308 1e-320 nan inf 99999999999999999999 { } , = ; \n \0 µ UTM S units=x"
WORDS = st.sampled_from([*ODD.split(" "), "rotation=1e308", "Geographic", "State Plane (NAD 83)"])


@settings(max_examples=500)
@given(data=st.data())
def test_a_mangled_header_gives_a_scene_or_a_message(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "mangled/a.bil"
    info = list(UTM)
    for index, word in data.draw(st.dictionaries(st.integers(0, 9), WORDS, max_size=2)).items():
        info[index] = word
    values = st.none() | WORDS | st.lists(WORDS, max_size=12) | WORDS.map(lambda word: [word] * 7)
    changes = data.draw(st.dictionaries(st.sampled_from(KEYS), values, max_size=2))
    keys = {"map_info": info, "wavelength": list(range(400, 470, 10))}
    keys |= {key.replace(" ", "_"): value for key, value in changes.items() if key != "interleave"}
    header = write_envi(path, **keys)
    text = bytearray(header.read_bytes())
    for at in data.draw(st.lists(st.integers(0, len(text)), max_size=2)):
        text[at : at + data.draw(st.integers(0, 3))] = data.draw(st.binary(max_size=3))
    header.write_bytes(text)
    with contextlib.suppress(InputError):
        scene = opened(header)
        assert pixels(scene).shape == (*scene.grid.shape, scene.bands.count)
