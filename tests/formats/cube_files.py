"""Small cubes in the formats that users bring, and ways to read them back."""

import numpy as np
import pytest
import rasterio

from hsiscale.errors import InputError
from hsiscale.formats.scene import SceneOptions
from hsiscale.formats.sources import open_scene
from hsiscale.location import Location

DISK_AXES = {"bip": (0, 1, 2), "bil": (0, 2, 1), "bsq": (2, 0, 1)}
ENVI_TYPES = {"uint8": 1, "int16": 2, "float32": 4, "float64": 5, "uint16": 12}
UTM = rasterio.Affine(0.5, 0, 510_000, 0, -0.5, 5_320_000)


def random_cube(shape=(20, 30, 7), dtype="uint16"):
    return np.random.default_rng(0).integers(1, 250, shape).astype(dtype)


def opened(path, **options):
    return open_scene(Location.of(path), SceneOptions(**options))


def pixels(scene):
    return scene.read(scene.grid.window)


def refusal(path, **options):
    """The message that refuses a file, without the folder, whose name repeats the test's."""
    with pytest.raises(InputError) as caught:
        opened(path, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value).replace(path.parent.as_posix(), "")


def write_envi(data, cube=None, header=None, **keys):
    """Keys are spelt with underscores, and None leaves one out. Returns the header's path."""
    cube = random_cube() if cube is None else cube
    lines, samples, bands = cube.shape
    fields = {"samples": samples, "lines": lines, "bands": bands, "interleave": "bil"}
    fields |= {"data_type": ENVI_TYPES[cube.dtype.name], **keys}
    data.parent.mkdir(parents=True, exist_ok=True)
    data.write_bytes(cube.transpose(DISK_AXES.get(fields["interleave"], (0, 1, 2))).tobytes())
    text = "ENVI\n"
    for key, value in fields.items():
        if isinstance(value, list):
            value = "{" + ", ".join(map(str, value)) + "}"
        if value is not None:
            text += f"{key.replace('_', ' ')} = {value}\n"
    header = data.with_name(header) if header else data.with_suffix(".hdr")
    header.write_text(text, encoding="utf-8")
    return header


def write_tiff(path, cube=None, edit=None, **options):
    cube = random_cube() if cube is None else cube
    height, width, count = cube.shape
    profile = {"driver": "GTiff", "crs": "EPSG:32632", "transform": UTM, **options}
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(
        path, "w", height=height, width=width, count=count, dtype=cube.dtype, **profile
    ) as dataset:
        if edit:
            edit(dataset)
        dataset.write(cube.transpose(2, 0, 1))
    return path


def cut(path, share=0.7):
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * share)])
