import subprocess
import sys

import numpy as np
import pytest
import rioxarray  # noqa: F401
import shapely
import xarray as xr
from affine import Affine
from matplotlib import pyplot
from matplotlib.colors import to_hex
from rasterio.windows import Window

from hsiscale import InputError
from tests.farm import IDS, spectra
from tests.maps import (
    CROPS,
    MAIZE,
    NONE,
    SOY,
    WHEAT,
    field,
    filled,
    moved,
    save_result,
    save_shapes,
    utm,
)

approx = pytest.approx
TRANSFORMS = {"north up": utm(pixel=2), "rotated": utm(turn=30) @ Affine.scale(2, 2)}
IDS_BY_PLACE = np.array([MAIZE, WHEAT, SOY, NONE])[
    (np.arange(120)[:, None] // 7 + np.arange(110) // 5) % 4
]
STRANGE = np.broadcast_to(np.arange(110) >= 100, (120, 110))
SLICES = {
    "window": {"y": slice(13, 100), "x": slice(41, None)},
    "reversed": {"y": slice(100, 12, -1), "x": slice(None, 40, -1)},
    "uneven": {"y": [50, 3, 4, 90], "x": slice(41, None)},
    "one row": {"y": 50},
    "one pixel": {"y": 50, "x": 50},
}


@pytest.fixture(scope="module", params=TRANSFORMS)
def placed(request, tmp_path_factory):
    transform = TRANSFORMS[request.param]
    result = save_result(
        tmp_path_factory.mktemp("r") / "r", IDS_BY_PLACE, transform, unfamiliar=STRANGE
    )
    return xr.open_zarr(result), transform


def lon_lat(transform, col, row):
    return moved(shapely.Point(transform @ (col, row)), 32632, 4326).coords[0]


def pixels(table):
    return dict(zip(table.class_name, table.pixels, strict=True))


def counted(where):
    ids = np.where(STRANGE & (IDS_BY_PLACE != NONE), 0, IDS_BY_PLACE)[where]
    names = {**CROPS, 0: "unfamiliar"}
    return {name: count for key, name in names.items() if (count := (ids == key).sum())}


@pytest.mark.parametrize(
    "imports", ["import hsiscale; light(); import xarray", "import xarray, hsiscale"]
)
def test_the_accessor_appears_in_either_order(imports):
    light = "def light(): assert not {'xarray', 'numpy', 'torch'} & set(sys.modules)"
    check = "assert xarray.Dataset().hsi.areas and 'torch' not in sys.modules"
    subprocess.run(
        [sys.executable, "-Werror", "-c", f"import sys\n{light}\n{imports}\n{check}"], check=True
    )


@pytest.mark.parametrize("name", SLICES)
def test_any_slice_has_its_own_areas_and_place(placed, name):
    (dataset, transform), cut = placed, SLICES[name]
    part = dataset.isel(cut)
    table = part.hsi.areas()
    assert pixels(table) == counted((cut["y"], cut.get("x", slice(None))))
    assert table.hectares.tolist() == approx(table.pixels * 4e-4 / 0.9996**2)
    pixel = part.hsi.at(*lon_lat(transform, 50.9, 50.1))
    assert (pixel.x, pixel.y) == (dataset.x[50], dataset.y[50]) and pixel.class_name == "Wheat"
    with pytest.raises(InputError, match="outside"):
        part.hsi.at(*lon_lat(transform, 50.5, 1.5))


@pytest.mark.filterwarnings("ignore:Transform that is non-rectilinear", "ignore:Use `@`")
def test_other_ways_to_cut_and_open(placed):
    dataset, transform = placed
    whole = dataset.hsi.areas()
    thinned = dataset.thin(2).hsi.areas()
    assert thinned.hectares.sum() == approx(whole.hectares.sum(), rel=0.02)
    masked = dataset.where((dataset.crop != WHEAT).compute(), drop=True).hsi.areas()
    assert pixels(masked) == counted(IDS_BY_PLACE != WHEAT)
    assert masked.confidence.tolist() == approx([0.8] * 3)
    assert dataset.transpose().hsi.areas().equals(whole)
    for options in ({"mask_and_scale": False}, {"chunks": None, "decode_coords": "all"}):
        assert xr.open_zarr(dataset.encoding["source"], **options).hsi.areas().equals(whole)
    best_guess = dataset.hsi.areas(include_unfamiliar=True)
    assert pixels(dataset.crop.hsi.areas()) == pixels(best_guess)
    pixel = dataset.rio.isel_window(Window(40, 40, 20, 20)).hsi.at(*lon_lat(transform, 50.5, 50.5))
    assert (pixel.x, pixel.y) == (dataset.x[50], dataset.y[50])
    with pytest.raises(InputError, match="empty"):
        dataset.isel(y=slice(0)).hsi.areas()


def test_mask(placed):
    dataset, _ = placed
    maize = dataset.hsi.mask(" maize")
    assert maize.chunks and (maize == (IDS_BY_PLACE == MAIZE) & ~STRANGE).all()
    both = dataset.hsi.mask(MAIZE, "Soy", include_unfamiliar=True)
    assert (both == np.isin(IDS_BY_PLACE, [MAIZE, SOY])).all()
    with pytest.raises(InputError, match="'Maize', 'Wheat', 'Soy'"):
        dataset.hsi.mask("hops")


def test_clip_takes_geometry_in_any_form(placed, tmp_path):
    dataset, transform = placed
    shape = shapely.Point(transform @ (80.2, 60.3)).buffer(50)
    inside = shapely.contains_xy(shape, *transform @ tuple(np.indices((120, 110))[::-1] + 0.5))
    part, degrees = dataset.isel(y=slice(20, None), x=slice(30, None)), moved(shape, 32632, 4326)
    for given in (
        [shape],
        [degrees.__geo_interface__],
        [moved(shape, 32632, 3857), 3857],
        [save_shapes(tmp_path / "p.gpkg", [shape], 4326, name=["a"])],
    ):
        clipped = part.hsi.clip(*given)
        assert pixels(clipped.hsi.areas()) == counted(inside)
    assert clipped.crop.chunks and clipped.crop.dtype == np.uint8 and clipped.sizes["x"] < 53
    assert (clipped.confidence.isnull() == (clipped.crop == 255)).all()
    assert clipped.rio.crs == dataset.rio.crs
    with pytest.raises(InputError, match="covers none"):
        dataset.hsi.clip(field(900, 0, 910, 10))


def test_a_plot_is_north_up_in_the_classes_own_colours(placed):
    dataset, transform = placed
    figure = dataset.isel(y=slice(42, 63), x=slice(45, None)).hsi.plot()
    figure.canvas.draw()
    (axes,), (legend,) = figure.axes, figure.legends
    assert [each.get_text() for each in legend.get_texts()] == [*CROPS.values(), "unfamiliar"]
    assert axes.artists[0].txt_label.get_text() in ("20 m", "50 m")
    x, y = axes.transData.transform(transform @ (52.5, 52.5))
    drawn = np.asarray(figure.canvas.buffer_rgba())[-round(y), round(x)]
    assert to_hex(drawn / 255) == dataset.crop.flag_colors.split()[1]
    pyplot.close(figure)


def test_a_result_with_only_a_pixel_size(tmp_path):
    dataset = xr.open_zarr(save_result(tmp_path / "r", filled(MAIZE), None, None, pixel_size=20))
    assert dataset.isel(x=slice(50)).hsi.areas().hectares.tolist() == approx([200])
    pyplot.close(dataset.hsi.plot())
    with pytest.raises(InputError, match="no georeferencing"):
        dataset.hsi.at(9, 48)


def test_a_cubes_picture_and_spectra(farm):
    cube = xr.open_zarr(farm.cube).isel(y=slice(20, 150), x=slice(10, None))
    picture = cube.hsi.rgb()
    assert picture.chunks and picture.dims == ("y", "x", "rgb") and picture.dtype == np.uint8
    reddest = picture.sel(rgb=0).groupby(cube.label.compute()).mean().idxmax("label")
    assert int(reddest.compute()) == 300
    for means in (cube.hsi.spectra(), cube.hsi.spectra(by=xr.open_zarr(farm.result))):
        assert means.class_id.values.tolist() == sorted(IDS) and "wavelength" in means.coords
        assert means.values == approx(spectra()[np.argsort(IDS)], rel=0.03)
    bordered = cube[["reflectance"]].where(cube.label == 40, 0)
    assert bordered.hsi.spectra().values == approx(spectra()[1], rel=0.03)
    with pytest.raises(InputError, match="Use a result"):
        cube.hsi.areas()
