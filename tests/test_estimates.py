import csv
import json

import numpy as np
import pytest
import shapely
from affine import Affine
from pyogrio.raw import read

import hsiscale
from hsiscale.analysis.estimates import allocate
from tests.maps import (
    EAST,
    MAIZE,
    SOY,
    WHEAT,
    by_class,
    field,
    filled,
    moved,
    save_result,
    utm,
)

approx = pytest.approx
# Olofsson et al. (2014), table 8.
NAMES = ("Deforestation", "Forest gain", "Stable forest", "Stable non-forest")
MAPPED_HECTARES = (18_000, 13_500, 288_000, 580_500)
COUNTS = ((66, 0, 5, 4), (0, 55, 8, 12), (1, 0, 153, 11), (2, 1, 9, 313))


def save_points(path, points, **fields):
    features = [
        {
            "type": "Feature",
            "geometry": point.__geo_interface__,
            "properties": dict(zip(fields, row, strict=True)),
        }
        for point, *row in zip(points, *fields.values(), strict=True)
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def test_the_olofsson_example_to_the_hectare(tmp_path, cli):
    # An equal-area grid, in pixels of 9 ha.
    transform = Affine(300, 0, 4_321_000, 0, -300, 3_210_000)
    ids = np.repeat([1, 2, 3, 4], np.array(MAPPED_HECTARES) // 9).reshape(400, 250)
    result = save_result(tmp_path / "r", ids, transform, 3035, crops=dict(enumerate(NAMES, 1)))
    points, seen = [], []
    for class_id, counts in enumerate(COUNTS, 1):
        rows, cols = (each[: sum(counts)] + 0.5 for each in np.nonzero(ids == class_id))
        points += list(moved(shapely.points(*transform @ (cols, rows)), 3035, 4326))
        seen += np.repeat(NAMES, counts).tolist()
    visited = save_points(tmp_path / "p.geojson", points, reference=seen)
    rows = json.loads(cli("areas", result, "--reference", visited, "--json").out)

    def column(key):
        return [row[key] for row in rows]

    assert column("hectares") == approx([21_157.76, 11_686.15, 285_769.93, 581_386.15], abs=0.5)
    assert column("hectares_95") == approx([6_157.63, 3_755.83, 15_509.84, 16_281.66], abs=0.5)
    assert column("mapped_hectares") == approx(MAPPED_HECTARES, abs=0.5)
    assert column("users_accuracy") == approx([0.88, 0.7333, 0.9273, 0.9631], abs=1e-4)
    assert column("users_accuracy_95") == approx([0.074, 0.1008, 0.0397, 0.0205], abs=1e-4)
    assert column("producers_accuracy") == approx([0.7487, 0.8472, 0.9345, 0.9616], abs=1e-4)
    assert column("producers_accuracy_95") == approx([0.2133, 0.2544, 0.0343, 0.0184], abs=1e-4)
    table = cli("areas", result, "--reference", visited).out
    assert "21,158   6,158" in table and "Overall accuracy: 94.7% ± 1.8%" in table


@pytest.fixture
def flight(tmp_path):
    """Two strips that call the top fifth of the wheat maize. The truth is wheat from 80 m on."""
    ids, strange = filled(MAIZE, 100, 160), filled(False, 100, 160)
    ids[20:, 80:], ids[:2, :3], strange[90:, :40] = WHEAT, SOY, True
    for name, left in (("a", 0), ("b", 60)):
        part = np.s_[:, left : left + 100]
        save_result(tmp_path / "flight" / name, ids[part], utm(left), unfamiliar=strange[part])
    return tmp_path / "flight"


def visit(path):
    _, _, geometries, (_, _, mapped) = read(path)
    points = shapely.from_wkb(geometries)
    on_map = moved(points, 4326, 32632)
    return points, mapped, np.where(shapely.get_x(on_map) < EAST + 80, "maize", "Wheat").tolist()


@pytest.mark.parametrize("name", ["points.gpkg", "points.geojson"])
def test_a_sample_is_stratified_and_repeatable(tmp_path, flight, cli, name):
    out = tmp_path / name
    assert cli("sample", flight, out, "--points", 200).status == 0
    points, mapped, _ = visit(out)
    counts = dict(zip(*np.unique(mapped, return_counts=True), strict=True))
    assert counts["Soy"] == 6 and counts["unfamiliar"] >= 25 and counts["Maize"] > counts["Wheat"]
    assert len(set(points)) == len(points)
    assert field(80, 20, 160, 100).contains(moved(points[mapped == "Wheat"], 4326, 32632)).all()
    assert "Fill that in" in cli("areas", flight, "--reference", out).err
    assert cli("sample", flight, out).status == 2
    hsiscale.sample(flight, out, points=200, overwrite=True)
    assert (visit(out)[0] == points).all()


def test_intervals_hold_the_truth_that_the_map_misses(tmp_path, flight):
    errors, held = [], 0
    for seed in range(20):
        points, _, seen = visit(hsiscale.sample(flight, tmp_path / f"{seed}.geojson", seed=seed))
        visited = save_points(tmp_path / "visited.geojson", points, reference=seen)
        wheat = next(r for r in hsiscale.areas(flight, reference=visited) if r["class_id"] == WHEAT)
        errors.append(wheat["hectares"] - 0.8)
        held += abs(errors[-1]) <= wheat["hectares_95"]
    assert wheat["mapped_hectares"] == approx(0.64, rel=2e-3)
    assert abs(np.mean(errors)) < 0.015 and held >= 17


def test_unvisited_points_other_crops_and_thin_strata(tmp_path, flight, cli):
    points, mapped, seen = visit(hsiscale.sample(flight, tmp_path / "p.gpkg"))
    seen = np.where(mapped == "unfamiliar", "Weeds", seen).tolist()
    seen[:5] = [None, "", "n/a", "-", "?"]
    visited = save_points(tmp_path / "v.geojson", points, found=seen)
    ran = cli("areas", flight, "--reference", visited, "--reference-field", "found", "--json")
    hectares = by_class(json.loads(ran.out))
    assert "left out 5 points" in ran.err and hectares["Weeds"] == approx(0.04, rel=2e-3)
    assert sum(hectares.values()) == approx(1.6, rel=2e-3)
    save_points(visited, points, reference=np.where(mapped == "Soy", "", "Maize").tolist())
    ran = cli("areas", flight, "--reference", visited)
    assert ran.status == 2 and "mapped as 'Soy'" in ran.err


@pytest.mark.parametrize(("delimiter", "point"), [(",", "."), (";", ",")])
def test_points_filled_in_with_a_spreadsheet(tmp_path, flight, delimiter, point):
    points, _, seen = visit(hsiscale.sample(flight, tmp_path / "p.gpkg"))
    visited, table = save_points(tmp_path / "v.geojson", points, reference=seen), tmp_path / "p.csv"
    for _ in range(2):
        hsiscale.sample(flight, table, overwrite=True)
    headings, *rows = csv.reader(table.read_text("utf-8-sig").splitlines())
    assert headings == ["point", "reference", "mapped", "longitude", "latitude", "note"]
    for row, crop in zip(rows, seen, strict=True):
        row[1] = crop
    lines = (delimiter.join(row).replace(".", point) for row in [headings, *rows])
    table.write_text("\n".join(lines), "utf-8")
    assert hsiscale.areas(flight, reference=table) == hsiscale.areas(flight, reference=visited)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("east,north,reference\n1,2,Maize", "no row of headings"),
        ("X,Y,reference\n500010,5299990,Maize", "line 2.*decimal degrees"),
        ("lon,lat,reference\n9.0,47.8,Maize\n,,Maize", "line 3.*decimal degrees"),
        ("lon,lat,reference\n9,001,47,85,Maize", "line 2 has more cells"),
    ],
)
def test_a_table_of_points_that_would_be_misread_is_refused(tmp_path, flight, text, cause):
    (tmp_path / "p.csv").write_text(text)
    with pytest.raises(hsiscale.InputError, match=cause):
        hsiscale.areas(flight, reference=tmp_path / "p.csv")


def test_allocation_spends_every_point():
    assert allocate(np.array([0, 1.0, 999.0]), 100).tolist() == [0, 25, 75]
    with pytest.raises(hsiscale.InputError, match="at least 4"):
        allocate(np.array([0, 1.0, 999.0]), 3)
