import pickle

import numpy as np
import pytest
import rioxarray  # noqa: F401
import xarray as xr
from affine import Affine
from pyproj import Transformer

import hsiscale
from hsiscale import InputError
from tests.maps import (
    EAST,
    MAIZE,
    NONE,
    NORTH,
    SOY,
    WHEAT,
    Season,
    field,
    filled,
    moved,
    utm,
)

approx = pytest.approx


@pytest.fixture
def season(tmp_path):
    return Season(tmp_path / "archive")


def days(dataset):
    return dataset.time.values.astype("datetime64[D]").astype(str).tolist()


def truth(east, north):
    """A chequerboard of 20 m squares, and how far each place is from an edge."""
    x, y = (east - EAST) / 20, (north - NORTH) / 20
    margin = 20 * np.minimum(np.abs(x - x.round()), np.abs(y - y.round()))
    return np.array([MAIZE, WHEAT, SOY])[(np.floor(x) + 2 * np.floor(y)).astype(int) % 3], margin


def seen_on(transform, crs, shape):
    centres = transform @ tuple(np.indices(shape)[::-1] + 0.5)
    return truth(*Transformer.from_crs(crs, 32632, always_xy=True).transform(*centres))


@pytest.mark.filterwarnings("ignore:Use `@`")
@pytest.mark.parametrize("options", [{}, {"crs": 4326, "resolution": 1}])
def test_flights_of_any_grid_fall_on_the_same_ground(season, options):
    lon, lat = moved(field(10, 10, 10, 10), 32632, 4326).bounds[:2]
    x, y = moved(field(-20, 0, -20, 0), 32632, 32633).bounds[:2]
    grids = [
        (utm(pixel=0.5), 32632),
        (utm(30.2, 10, turn=35), 32632),
        (Affine(1.5e-5, 0, lon, 0, -1e-5, lat), 4326),
        (Affine(1, 0, x, 0, -1, y), 32633),
    ]
    for month, grid in enumerate(grids, 5):
        season.add(f"north/{9 - month}/a", f"2024-0{month}-01", seen_on(*grid, (110, 90))[0], *grid)
    dataset = hsiscale.open_season(season.path, **options)
    assert dataset.crop.dims == ("time", "y", "x") and dataset.crop.dtype == np.uint8
    assert days(dataset) == ["2024-05-01", "2024-06-01", "2024-07-01", "2024-08-01"]
    assert dataset.rio.crs.to_epsg() == options.get("crs", 32632)
    expected, margin = seen_on(dataset.rio.transform(), dataset.rio.crs, dataset.rio.shape)
    for crop in dataset.crop.values:
        assert (crop == expected)[(crop != 255) & (margin > 1)].all()
    totals = dataset.hsi.areas().groupby("date").hectares.sum()
    for day, hectares in totals.items():
        own = hsiscale.areas(season.path, start=day, end=day)
        assert hectares == approx(sum(row["hectares"] for row in own), rel=0.015)


def test_a_season_is_lazy_and_travels(season):
    result = season.add("north/june/a", "2024-06-01", filled(MAIZE, 100, 3200), chunk=384)
    season.add("north/july/a", "2024-07-01", filled(WHEAT))
    (result / "crop/c/0/8").unlink()
    dataset = pickle.loads(pickle.dumps(hsiscale.open_season(season.path)))
    assert all(each.chunks for each in dataset.data_vars.values())
    assert dataset.crop.isel(x=5, y=7).values.tolist() == [MAIZE, WHEAT]
    part = dataset.sel(time="2024-07-01").isel(x=slice(110, 90, -10), y=0).compute()
    assert part.crop.values.tolist() == [255, 255] and part.confidence.isnull().all()
    assert dataset.confidence.isel(time=0, x=0, y=slice(3)).values == approx(0.8)
    with pytest.raises(InputError, match="damaged"):
        dataset.compute()


def test_a_season_can_be_saved_and_opened_again(season, tmp_path):
    season.add("north/june/a", "2024-06-01", filled(MAIZE), utm(turn=30))
    dataset = hsiscale.open_season(season.path)
    dataset.to_zarr(tmp_path / "copy", consolidated=False)
    copy = xr.open_zarr(tmp_path / "copy", consolidated=False)
    assert copy.hsi.areas().equals(dataset.hsi.areas())
    assert dataset.rio.transform() == utm(turn=30)


def test_strips_are_mosaicked_and_review_ground_only_fills_gaps(season):
    gap = filled(MAIZE)
    gap[:10] = NONE
    season.add("north/june/a", "2024-06-01T23:50Z", gap, confidence=0.3, unfamiliar=True)
    season.add("north/june/b", "2024-06-02T00:10Z", filled(SOY), record={"review": True})
    flight = hsiscale.open_season(season.path).squeeze("time").compute()
    assert (flight.crop == np.where(gap == NONE, SOY, MAIZE)).all()
    assert (flight.review == (gap == NONE)).all() and (flight.unfamiliar == (gap != NONE)).all()


def test_flights_are_merged_only_on_a_known_date(season):
    for flight, day, source in [
        ("morning/a", "2024-06-01T09:00", "header"),
        ("morning/b", "2024-09-09T01:00", "file time"),
        ("evening/a", "2024-06-01", "path"),
        ("copied/a", "2024-06-01T12:00", "file time"),
        ("copied/b", "2024-06-01T12:01", "file time"),
        ("copied too/a", "2024-06-01T12:00", "file time"),
        ("one/a", None, None),
        ("other/a", None, None),
        ("latest/a", "2024-07-01", "header"),
        ("latest/b", "2024-07-02", "header"),
    ]:
        season.add(f"north/{flight}", day, filled(MAIZE, 4, 4), source=source)
    dataset = hsiscale.open_season(season.path)
    assert list(
        zip(days(dataset), dataset.flight.values, dataset.date_guessed.values, strict=True)
    ) == [
        ("NaT", "north/one", False),
        ("NaT", "north/other", False),
        ("2024-06-01", "north/copied", True),
        ("2024-06-01", "north/copied too", True),
        ("2024-06-01", "north/evening, north/morning", False),
        ("2024-07-01", "north/latest", False),
        ("2024-07-02", "north/latest", False),
    ]


def test_other_class_tables_are_matched_by_name(season):
    season.add("north/june/a", "2024-06-01", filled(1), crops={1: "Maize", 2: "Wheat"})
    ids = np.vstack([filled(1, 50), filled(2, 30), filled(300, 20)])
    season.add("north/july/a", "2024-07-01", ids, crops={1: "Rye", 2: "maize ", 300: "Soy"})
    dataset = hsiscale.open_season(season.path)
    july = dataset.sel(time="2024-07-01").hsi.areas()
    assert july[["class_id", "class_name", "pixels"]].values.tolist() == [
        [1, "Maize", 3000],
        [300, "Soy", 2000],
        [301, "Rye", 5000],
    ]
    season.add("north/august/a", "2024-08-01", filled(1), crops={1: None, 2: None})
    with pytest.raises(InputError, match=r"north/august/a cannot be matched by name.*class 1"):
        hsiscale.open_season(season.path)


def test_sites_and_flights_with_no_place(season):
    with pytest.raises(InputError, match="no finished map"):
        hsiscale.open_season(season.path)
    season.add("north/june/a", "2024-06-01", filled(MAIZE))
    season.add("north/july/a", "2024-07-01", filled(MAIZE), None, None)
    season.add("south/june/a", "2024-06-01", filled(MAIZE), None, None)
    with pytest.raises(InputError, match="'north', 'south'"):
        hsiscale.open_season(season.path)
    assert days(hsiscale.open_season(season.path, site="north")) == ["2024-06-01"]
    with pytest.raises(InputError, match="no georeferencing"):
        hsiscale.open_season(season.path, site="south")
    season.add("north/august/a", "2024-08-01", filled(MAIZE), utm(3e5, 3e6))
    with pytest.raises(InputError, match="too far apart"):
        hsiscale.open_season(season.path, site="north")


def test_change_is_a_table_and_a_map(season):
    strange = filled(False)
    strange[:10] = True
    season.add("north/june/a", "2024-06-01", filled(MAIZE))
    later = np.hstack([filled(MAIZE, 100, 30), filled(WHEAT, 100, 70)])
    season.add("north/july/a", "2024-07-01", later, utm(20), unfamiliar=strange)
    dataset = hsiscale.open_season(season.path)
    change = dataset.hsi.change("2024-06-01", dataset.time[1])
    assert change.table.loc["Maize"].to_dict() == approx(
        {"Maize": 0.27, "Wheat": 0.45, "unfamiliar": 0.08, "not covered": 0.2}, rel=1e-3
    )
    assert change.table.loc["not covered", "Wheat"] == approx(0.18, rel=1e-3)
    assert change.table.to_numpy().sum() == approx(1.2, rel=1e-3)
    assert change.table.equals(dataset.hsi.change(0, -1).table)
    assert change.map.changed.chunks and int(change.map.changed.sum()) == 4500
    assert change.map.hsi.areas()[["class_name", "pixels"]].values.tolist() == [["Wheat", 4500]]
    with pytest.raises(InputError, match="'2024-06-01', '2024-07-01'"):
        dataset.hsi.change("2024-06-02", 1)
