import csv
import io
import json

import numpy as np
import pytest
import shapely
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st

import hsiscale
from hsiscale.analysis.parcels import read_parcels
from hsiscale.location import Location
from hsiscale.workflows.areas import write_table
from tests.maps import (
    MAIZE,
    NONE,
    SOY,
    WHEAT,
    Season,
    by_class,
    field,
    filled,
    geodesic_hectares,
    moved,
    save_result,
    save_shapes,
    utm,
)

approx = pytest.approx
# One UTM square metre at the zone's centre, in true hectares.
M2 = 1e-4 / 0.9996**2
GRIDS = {
    "utm": (utm(), 32632),
    "rotated oblong": (utm(turn=30) @ Affine.scale(0.5, 2), 32632),
    "south up": (utm() @ Affine.scale(1, -1), 32632),
    "degrees": (Affine(1e-5, 0, 9, 0, -1e-5, 48), 4326),
    "many degrees": (Affine(0.1, 0, 5, 0, -0.1, 60), 4326),
    "web mercator": (Affine(1, 0, 1e6, 0, -1, 6_106_855), 3857),
    "feet": (Affine(3, 0, 6.5e6, 0, -3, 1.85e6), 2229),
    "grads": (Affine(1, 0, 6e5, 0, -1, 2.2e6), 27572),
}


def halves(left=MAIZE, right=WHEAT):
    return np.hstack([filled(left, 100, 50), filled(right, 100, 50)])


@pytest.mark.parametrize("name", GRIDS)
def test_areas_are_geodesic_on_every_kind_of_grid(tmp_path, name):
    transform, crs = GRIDS[name]
    result = save_result(tmp_path / "r", halves().T, transform, crs)
    found = by_class(hsiscale.areas(result))
    for crop, top in (("Maize", 0), ("Wheat", 50)):
        half = shapely.affinity.affine_transform(
            shapely.box(0, top, 100, top + 50), transform.to_shapely()
        )
        assert found[crop] == approx(geodesic_hectares(half, crs), rel=2e-4)


def test_a_web_mercator_square_is_not_a_hectare(tmp_path):
    (row,) = hsiscale.areas(save_result(tmp_path / "r", filled(MAIZE), *GRIDS["web mercator"]))
    assert row["hectares"] == approx(0.4480, abs=1e-4)


@pytest.mark.parametrize(
    "second",
    [
        (filled(MAIZE), utm(60)),
        (filled(MAIZE, 250, 250), utm(60, pixel=0.4)),
        (filled(MAIZE), utm(160, 0, turn=-90)),
    ],
)
@pytest.mark.parametrize("day", [None, "2024-06-01"])
def test_two_strips_that_overlap_by_40_percent(tmp_path, second, day):
    strips = [
        save_result(tmp_path / "flight/a", filled(MAIZE), acquired=day and f"{day}T10:00"),
        save_result(tmp_path / "flight/b", *second, acquired=day and f"{day}T19:00"),
    ]
    for named in (strips, tmp_path / "flight", [*strips, tmp_path / "flight"]):
        (row,) = hsiscale.areas(named)
        assert (row["hectares"], row["date"]) == (approx(16_000 * M2, rel=1e-5), day)


def test_strips_in_two_crs_count_once(tmp_path):
    west, south, east, north = moved(field(60, 0, 160, 100), 32632, 4326).bounds
    degrees = Affine((east - west) / 130, 0, west, 0, (south - north) / 90, north)
    strips = [
        save_result(tmp_path / "a", filled(MAIZE), confidence=0.9),
        save_result(tmp_path / "b", filled(WHEAT, 90, 130), degrees, 4326),
    ]
    assert by_class(hsiscale.areas(strips)) == approx({"Maize": 1, "Wheat": 0.6}, rel=2e-3)


@pytest.mark.parametrize(
    ("loser", "winner"),
    [
        ({"ids": filled(NONE)}, {"confidence": 0, "unfamiliar": True, "drift": {"review": True}}),
        ({"drift": {"review": True}, "confidence": 1}, {"unfamiliar": True, "confidence": 0.1}),
        ({"unfamiliar": True, "confidence": 1}, {"confidence": 0.1}),
        ({"confidence": 0.8}, {"confidence": 0.804}),
    ],
)
def test_which_strip_wins(tmp_path, loser, winner):
    strips = [
        save_result(tmp_path / "a", **{"ids": filled(SOY), **loser}),
        save_result(tmp_path / "b", filled(MAIZE), **winner),
    ]
    for order in (strips, strips[::-1]):
        (row,) = hsiscale.areas(order, include_unfamiliar=True)
        assert (row["class_id"], row["pixels"]) == (MAIZE, 10_000)
        assert row["review"] == ("drift" in winner)


def test_dates_have_their_own_rows_until_a_period_joins_them(tmp_path, cli):
    flights = [
        save_result(tmp_path / "b", filled(WHEAT), utm(60), acquired="2024-08-01"),
        save_result(tmp_path / "a", filled(MAIZE), acquired="2024-06-01T10:00+02:00"),
    ]

    def answer(*options):
        rows = json.loads(cli("areas", *flights, "--json", *options).out)
        return [(row["date"], row["class_name"], round(row["hectares"], 2)) for row in rows]

    assert answer() == [("2024-06-01", "Maize", 1), ("2024-08-01", "Wheat", 1)]
    assert answer("--to", "2024-06-01") == [("2024-06-01", "Maize", 1)]
    period = "2024-06-01/2024-08-01"
    assert answer("--from", "2024-01-01") == [(period, "Maize", 0.6), (period, "Wheat", 1)]
    for bad in ("2025-01-01", "01/06/2024"):
        assert cli("areas", *flights, "--from", bad).status == 2


def test_unfamiliar_ground_is_not_billed_and_class_0_is_a_class(tmp_path):
    ids, strange = halves(0, 70_000), filled(False)
    ids[:10], strange[10:30, :50] = NONE, True
    result = save_result(tmp_path / "r", ids, unfamiliar=strange, crops={0: "Soil", 70_000: "Rye"})
    rows = hsiscale.areas(result)
    assert by_class(rows, "pixels") == {"Soil": 3500, "Rye": 4500, "unfamiliar": 1000}
    assert by_class(rows, "class_id") == {"Soil": 0, "Rye": 70_000, "unfamiliar": None}
    assert {row["parcel"] for row in rows} == {None}
    billed = hsiscale.areas(result, include_unfamiliar=True)
    assert by_class(billed, "pixels") == {"Soil": 4500, "Rye": 4500}


def test_with_no_georeferencing_it_gives_pixels_and_says_why(tmp_path, cli):
    result = save_result(tmp_path / "r", halves(), None, None)
    ran = cli("areas", result)
    assert "no georeferencing" in ran.err and "5,000" in ran.out and "hectares" not in ran.out
    assert by_class(hsiscale.areas(result)) == {"Maize": None, "Wheat": None}
    assert by_class(hsiscale.areas(result, pixel_size=2)) == approx({"Maize": 2, "Wheat": 2})
    rows = hsiscale.areas([result, save_result(tmp_path / "placed", filled(SOY))])
    assert by_class(rows, "flight") == {"Maize": "r", "Wheat": "r", "Soy": "placed"}
    parcels = save_shapes(tmp_path / "p.gpkg", [field(0, 0, 9, 9)], name=["a"])
    assert cli("areas", result, "--parcels", parcels).status == 2


@pytest.fixture
def mapped(tmp_path):
    ids, strange = halves(), filled(False)
    ids[90:], strange[:10, :50] = NONE, True
    confidence = np.where(ids == MAIZE, 0.9, 0.6)
    return save_result(tmp_path / "r", ids, unfamiliar=strange, confidence=confidence)


@pytest.mark.parametrize(("name", "crs"), [("p.gpkg", 32632), ("p.geojson", 4326), ("p.shp", 3857)])
def test_parcels(tmp_path, mapped, name, crs):
    shapes = [
        field(20, 0, 60, 50),
        field(80, 80, 120, 100),
        field(900, 0, 910, 10),
        field(0, 20, 30, 30),
    ]
    names = ["mixed", "edge", "far", "overlaps mixed"]
    rows = hsiscale.areas(mapped, save_shapes(tmp_path / name, shapes, crs, name=names))
    found = {n: by_class([row for row in rows if row["parcel"] == n]) for n in names}
    expected = {
        "mixed": {"Maize": 1200, "Wheat": 500, "unfamiliar": 300},
        "edge": {"Wheat": 200, "not covered": 600},
        "far": {"not covered": 100},
        "overlaps mixed": {"Maize": 300},
    }
    for parcel, areas in expected.items():
        assert found[parcel] == approx({key: m2 * M2 for key, m2 in areas.items()}, rel=1e-4)
    summary = [rows[0][key] for key in ("main_crop", "main_share", "parcel_confidence")]
    assert summary == ["Maize", approx(0.6), approx(0.825)]
    assert all(r["class_id"] is None for r in rows if r["class_name"] == "not covered")


@pytest.fixture(scope="module")
def turned_strips(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("strips"), np.random.default_rng(0)
    for name, transform in (("a", utm(turn=20)), ("b", utm(40.3, 10, 0.7)), ("c", utm(0, 30, 2))):
        ids = random.choice([MAIZE, WHEAT, NONE], (100, 100))
        save_result(folder / "flight" / name, ids, transform, confidence=random.random(ids.shape))
    return folder


@settings(max_examples=15)
@given(st.integers(-30, 220), st.integers(-50, 240), st.floats(0.6, 80))
def test_rows_add_up_to_any_parcel(turned_strips, right, down, radius):
    ring = field(right, down, right + 0.1, down + 0.1).buffer(radius, 3)
    shape = ring.difference(ring.centroid.buffer(radius / 3))
    parcels = save_shapes(
        turned_strips / "p.geojson", [shape, field(0, 0, 50, 50)], 4326, id=[1, 2]
    )
    rows = [row for row in hsiscale.areas(turned_strips / "flight", parcels) if row["parcel"] == 1]
    assert sum(by_class(rows).values()) == approx(geodesic_hectares(shape), rel=2e-3)
    assert sum(row["share"] for row in rows) == approx(1, abs=1e-5)
    assert all(row["hectares"] > 0 for row in rows)


def test_a_parcel_smaller_than_a_pixel_has_its_crop(tmp_path, mapped):
    parcels = save_shapes(tmp_path / "p.gpkg", [field(70.1, 50.1, 70.3, 50.3)], name=["bed"])
    assert by_class(hsiscale.areas(mapped, parcels)) == approx({"Wheat": 0.04 * M2}, rel=1e-3)


def test_one_parcel_reads_only_its_chunks(tmp_path):
    result = save_result(tmp_path / "r", filled(MAIZE, 400, 400))
    for chunk in result.glob("*/c/*/*"):
        if chunk.parts[-2:] not in (("1", "2"), ("1", "3")):
            chunk.unlink()
    parcels = save_shapes(tmp_path / "p.geojson", [field(192, 96, 300, 192)], 4326, name=["a"])
    assert hsiscale.areas(result, parcels)[0]["pixels"] == 108 * 96
    with pytest.raises(hsiscale.InputError, match="damaged"):
        hsiscale.areas(result)


def test_parcels_that_share_a_name_are_one_and_nameless_ones_are_numbered(tmp_path, mapped):
    shapes = [field(0, 20, 10, 30), field(5, 20, 15, 30), field(60, 20, 70, 30)]
    parcels = save_shapes(tmp_path / "p.geojson", shapes, owner=["Ann", "Ann ", None])
    rows = hsiscale.areas(mapped, parcels, parcel_field="OWNER")
    assert [(row["parcel"], row["pixels"]) for row in rows] == [("Ann", 150), ("polygon 3", 100)]


def test_declared_lists_only_the_parcels_that_disagree(tmp_path, mapped, cli):
    maize, wheat = field(0, 20, 40, 40), field(60, 20, 90, 40)
    cases = {
        "right": (maize, " maize"),
        "by id": (wheat, "40"),
        "wrong": (wheat, "Maize"),
        "unknown crop": (maize, "Hops"),
        "strange": (field(0, 0, 40, 12), "Maize"),
        "silent": (maize, None),
        "not flown": (field(500, 0, 510, 10), "Soy"),
    }
    shapes, crops = zip(*cases.values(), strict=True)
    parcels = save_shapes(tmp_path / "p.geojson", shapes, name=list(cases), crop=crops)
    ran = cli("areas", mapped, "--parcels", parcels, "--declared", "crop", "--json")
    assert {row["parcel"] for row in json.loads(ran.out)} == {"wrong", "unknown crop", "strange"}
    assert "crop: 3. That agree: 2." in ran.err


def test_names_are_never_formulas(tmp_path, cli):
    result = save_result(tmp_path / "r", filled(1), crops={1: '=HYPERLINK("x")'})
    parcels = save_shapes(tmp_path / "p.geojson", [field(0, 0, 10, 10)], name=['@Süd, "2"'])
    (row,) = csv.DictReader(io.StringIO(cli("areas", result, "--parcels", parcels, "--csv").out))
    assert (row["parcel"], row["class_name"]) == ('\'@Süd, "2"', '\'=HYPERLINK("x")')
    assert float(row["hectares"]) == approx(100 * M2)


def test_an_archive_by_site_with_review_rows(tmp_path, cli):
    season = Season(tmp_path / "archive")
    season.add("north/june/a", "2024-06-01", filled(MAIZE))
    season.add("north/june/b", "2024-06-01", filled(SOY), utm(60), record={"review": True})
    season.add("south/june/a", "2024-06-01", filled(WHEAT), utm(5000), record={"state": "failed"})
    rows = hsiscale.areas(season.path)
    assert [(r["site"], r["class_name"], r["pixels"], r["review"]) for r in rows] == [
        ("north", "Maize", 10_000, False),
        ("north", "Soy", 6000, True),
        ("south", "Wheat", 10_000, False),
    ]
    for form in ([], ["--csv"]):
        lines = cli("areas", season.path, "--site", "north", *form).out.splitlines()
        assert ["review" in line for line in lines[1:]] == [False, True]
    shapes = [field(0, 0, 10, 10), field(5000, 0, 5010, 10)]
    rows = hsiscale.areas(season.path, save_shapes(tmp_path / "p.gpkg", shapes, name=["n", "s"]))
    assert [(row["site"], row["parcel"]) for row in rows] == [("north", "n"), ("south", "s")]
    ran = cli("areas", season.path, "--site", "nort")
    assert ran.status == 2 and "'north', 'south'" in ran.err


def test_the_table_of_one_result_holds_the_parcels_that_it_reaches(tmp_path, mapped):
    shapes, out = [field(0, 20, 10, 30), field(900, 0, 910, 10)], tmp_path / "table.csv"
    parcels = read_parcels(Location.of(save_shapes(tmp_path / "p.gpkg", shapes, name=["a", "b"])))
    write_table(Location.of(mapped), Location.of(out), parcels, review=True)
    (row,) = csv.DictReader(out.read_text("utf-8-sig").splitlines())
    assert (row["parcel"], row["class_name"], row["review"]) == ("a", "Maize", "review")


def test_bad_input_is_told_in_a_line(tmp_path, mapped, cli):
    far = save_shapes(tmp_path / "far.gpkg", [field(900, 0, 910, 10)], name=["a"])
    for arguments, cause in (
        ([tmp_path / "missing"], "does not exist"),
        ([mapped, "--parcels", far], "No parcel"),
        ([mapped, "--parcels", far, "--parcel-field", "nom"], "no field 'nom'"),
        ([mapped, "--declared", "crop"], "--parcels"),
        ([mapped, "--site", "north"], "archives"),
        ([mapped, "--pixel-size", "0"], "--pixel-size"),
    ):
        ran = cli("areas", *arguments)
        assert (ran.status, ran.out) == (2, "") and cause in ran.err.splitlines()[-1]


def test_a_real_result_adds_up_to_its_own_counts(farm):
    ids, counts = np.unique(farm.truth, return_counts=True)
    rows = hsiscale.areas(farm.result, include_unfamiliar=True)
    assert [row["class_id"] for row in rows] == ids.tolist()
    assert [row["hectares"] for row in rows] == approx(counts * 0.01 * M2, rel=0.05)


def test_the_table_is_saved_for_a_spreadsheet_and_replaces_only_its_like(tmp_path, cli):
    result, out = save_result(tmp_path / "r", filled(1), crops={1: "Żyto"}), tmp_path / "a.csv"
    assert "Żyto" in cli("areas", result, "--out", out).out
    assert out.read_bytes().decode() == "\ufeff" + cli("areas", result, "--csv").out
    assert cli("areas", result, "--out", out).status == 2
    assert cli("areas", result, "--out", out, "--overwrite").status == 0
    out.write_text("mine")
    for target in (out, tmp_path / "a.xlsx", result / "a.csv"):
        assert cli("areas", result, "--out", target, "--overwrite").status == 2
    assert out.read_text() == "mine"
