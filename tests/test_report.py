import io
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

import hsiscale
from hsiscale.classes import CropClass
from hsiscale.location import Location
from hsiscale.store.archive import FlightRecord
from hsiscale.workflows.report import write_report, write_status_report
from tests.conftest import unavailable
from tests.maps import (
    MAIZE,
    NONE,
    SOY,
    WHEAT,
    Season,
    field,
    filled,
    save_result,
    save_shapes,
    utm,
)

approx = pytest.approx
PHONE = {"width": 360, "height": 740}
MARKUP = '<img src=x onerror="document.title=1"></script>&amp;'


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        unavailable("needs Chromium")
    with sync_playwright() as playwright:
        # No name resolves, so the browser itself calls nobody.
        arguments = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=program, args=arguments)


@pytest.fixture
def look(browser):
    """Opens a report offline on a phone. It may fetch nothing, log nothing and not overflow."""
    page, faults = browser.new_page(viewport=PHONE, offline=True), []
    page.on("console", faults.append)
    page.on("pageerror", faults.append)
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or faults.append(r.url))

    def opened(path):
        page.goto(Location.of(path).path.as_uri())
        assert page.evaluate("[...document.images].every(each => each.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        return page

    yield opened
    page.close()
    assert faults == []


def shown(page):
    return np.asarray(Image.open(io.BytesIO(page.locator(".map").screenshot())).convert("RGB"))


def color_at(page, across, down):
    picture = shown(page)
    return picture[int(down * picture.shape[0]), int(across * picture.shape[1])].tolist()


def cells(page, rows):
    return [
        [c.strip() for c in r.locator("th, td").all_inner_texts()] for r in page.locator(rows).all()
    ]


def test_the_slider_the_layers_and_the_hatching(tmp_path, look):
    ids, strange = filled(MAIZE), filled(False)
    ids[50:], strange[50:, 50:] = WHEAT, True
    drift = {"review": True, "verdict": "Review this map: it is dark."}
    result = save_result(tmp_path / "r", ids, unfamiliar=strange, confidence=1, drift=drift)
    page = look(hsiscale.report(result, tmp_path / "r.html"))
    maize = list(CropClass.of(MAIZE).rgb)
    assert color_at(page, 0.2, 0.3) == approx([each // 2 for each in maize], abs=5)
    assert color_at(page, 0.7, 0.3) == maize
    page.get_by_role("slider").press("Home")
    assert color_at(page, 0.2, 0.3) == maize
    picture = shown(page)
    assert picture[200:260, 200:260].std(axis=(0, 1)).min() > 10
    assert picture[200:260, 40:100].std(axis=(0, 1)).max() == 0
    page.get_by_label("Confidence").check()
    assert color_at(page, 0.2, 0.3) == approx([0xF7, 0xE9, 0xA8], abs=5)
    page.locator(".map").click(position={"x": 300, "y": 100})
    assert color_at(page, 0.7, 0.3) == approx([each // 2 for each in maize], abs=5)
    assert [row[:2] for row in cells(page, ".totals tbody tr")] == [
        ["Maize review", "0.5004"],
        ["Wheat review", "0.2502"],
        ["unfamiliar review", "0.2502"],
    ]
    assert "it is dark" in page.inner_text(".verdict") and page.inner_text(".scale") == "20 m"
    assert "not known" in page.inner_text(".validation")


def test_a_rotated_flight_is_shown_north_up_in_both_layers(tmp_path, look):
    ids = np.vstack([filled(MAIZE, 50), filled(WHEAT, 50)])
    page = look(
        hsiscale.report(save_result(tmp_path / "r", ids, utm(turn=-90)), tmp_path / "r.html")
    )
    assert color_at(page, 0.8, 0.3) == list(CropClass.of(MAIZE).rgb)
    assert color_at(page, 0.2, 0.3) == approx(
        [each // 2 for each in CropClass.of(WHEAT).rgb], abs=5
    )


@pytest.fixture
def season(tmp_path):
    season = Season(tmp_path / "archive")
    model = {"recipe": str(tmp_path / "mine.yaml"), "validation": None}
    season.add("north/june/a", "2024-06-01", filled(MAIZE), record={"updated": "2024-06-02T03:00Z"})
    season.add("north/july/a", "2024-07-01", filled(WHEAT), model=model)
    flagged = {"review": True, "reasons": (f"{tmp_path}/log says so",)}
    season.add("north/july/b", "2024-07-01", filled(SOY), utm(60), record=flagged)
    season.add("rival/july/a", "2024-07-01", filled(1), utm(9000), crops={1: "Poppy"})
    error = f"{tmp_path}/inbox/x.bil is cut short"
    season.archive.write(FlightRecord("north", "north/x.bil", "north/x", "failed", error=error))
    return season


def test_an_archive_shows_failures_and_reviews_first(tmp_path, season, look):
    write_status_report(season.archive, Location.of(tmp_path / "status.html"))
    for path in (tmp_path / "status.html", hsiscale.report(season.path, tmp_path / "all.html")):
        page = look(path)
        rows = cells(page, ".night tbody tr")
        assert [row[0] for row in rows] == ["failed", "review", "done", "done"]
        assert "cut short" in rows[0][3] and "says so" in rows[1][3]
        assert page.inner_text(".glance").split() == ["1", "failed", "1", "review", "2", "done"]
    assert page.locator("h2").all_inner_texts() == [
        "Last night",
        "north, 2024-07-01",
        "rival, 2024-07-01",
    ]
    assert cells(page, ".by-date tbody tr") == [
        ["Maize", "1.001", "–"],
        ["Wheat", "–", "1.001"],
        ["Soy", "–", "0.600"],
    ]


def test_one_broken_site_does_not_hide_the_night(tmp_path, season, look):
    shutil.rmtree(season.archive.result_of(season.archive.records("rival")[0]).path)
    page = look(hsiscale.report(season.path, tmp_path / "all.html"))
    assert "maps of rival are left out" in page.inner_text("body")
    assert page.locator(".site").count() == 1


def test_a_clients_report_holds_nothing_else_and_prints(tmp_path, season, look, cli):
    shapes = [field(0, 0, 50, 50), field(100, 0, 200, 50), field(9000, 0, 9050, 50)]
    names = {"name": ["Home", "Edge", "Secret"], "crop": ["Maize", "Soy", "Poppy"]}
    parcels, out = save_shapes(tmp_path / "p.gpkg", shapes, **names), tmp_path / "client.html"
    options = "--site", "north", "--parcels", parcels, "--declared", "crop"
    assert cli("report", season.path, out, *options).status == 0
    page = look(out)
    page.evaluate("document.querySelectorAll('img').forEach(each => each.removeAttribute('src'))")
    for secret in (
        "rival",
        "Poppy",
        "Secret",
        tmp_path.name,
        "cut short",
        "says so",
        "july/",
        "Last n",
    ):
        assert secret not in page.content()
    assert [row[-4:-1] for row in cells(page, ".parcels tbody tr")] == [
        ["Wheat", "0.2502", "100.0%"],
        ["Soy", "0.3002", "60.0%"],
        ["not covered", "0.2002", "40.0%"],
    ]
    assert "declared crop of: Home." in page.inner_text("body")
    assert cells(page, ".main-crops tbody tr")[0] == ["Home", "Maize 100.0%", "Wheat 100.0%"]
    page = look(out)
    page.emulate_media(media="print")
    assert not page.get_by_role("slider").is_visible() and page.pdf().startswith(b"%PDF")
    assert color_at(page, 0.1, 0.7) == list(CropClass.of(WHEAT).rgb)


def test_a_clients_report_leaves_out_the_next_clients_parcel_at_its_edge(tmp_path, season, cli):
    season.add("next/july/a", "2024-07-01", filled(SOY), utm(0, 90))
    shapes = [field(0, 0, 50, 50), field(0, 92, 50, 150), field(60, 92, 70, 98)]
    parcels = save_shapes(tmp_path / "p.gpkg", shapes, name=["Homestead", "Next door", "Verge"])
    for site, listed in (("north", [True, False, True]), ("next", [False, True, True])):
        out = tmp_path / f"{site}.html"
        assert cli("report", season.path, out, "--site", site, "--parcels", parcels).status == 0
        page = out.read_text("utf-8")
        assert [f">{name}" in page for name in ("Homestead", "Next door", "Verge")] == listed
    theirs = save_shapes(tmp_path / "theirs.gpkg", shapes[1:2], name=["Next door"])
    ran = cli("report", season.path, tmp_path / "r.html", "--site", "north", "--parcels", theirs)
    assert ran.status == 2 and "No parcel" in ran.err


def test_users_text_stays_text(tmp_path, look):
    season, long_name = Season(tmp_path / "archive"), MARKUP + "x" * 200
    season.add(
        "a&b/june/a", "2024-06-01", filled(1), crops={1: long_name}, drift={"verdict": MARKUP}
    )
    season.archive.write(FlightRecord("a&b", MARKUP, "", "failed", error=long_name))
    parcels = save_shapes(tmp_path / "p.geojson", [field(0, 0, 50, 50)], name=[long_name])
    page = look(hsiscale.report(season.path, tmp_path / "r.html", parcels, title=MARKUP))
    assert page.title() == MARKUP and page.locator("img").count() == 3
    assert cells(page, ".parcels tbody tr")[0][1] == long_name == page.inner_text(".label")


@pytest.mark.parametrize("ids", [filled(MAIZE, 1, 700), filled(NONE, 30, 2)])
def test_odd_results_with_no_georeferencing(tmp_path, look, ids):
    result, out = (Location.of(tmp_path / name) for name in ("r", "r.html"))
    save_result(result.path, ids, None, None)
    write_report(result, out, None, "Odd", ["it has no place"])
    text = look(out).inner_text("body")
    assert "it has no place" in text and ("700 px" in text or "no measured pixel" in text)


def test_a_site_whose_fields_lie_far_apart(tmp_path, look):
    season = Season(tmp_path / "archive")
    season.add("north/june/a", "2024-06-01", filled(MAIZE), utm(pixel=0.05))
    season.add("north/july/a", "2024-07-01", filled(WHEAT), utm(40_000, 40_000, 0.05))
    assert (
        look(hsiscale.report(season.path, tmp_path / "r.html")).locator(".season img").count() == 2
    )


def test_a_real_models_validation_and_verdict(farm, tmp_path, look):
    page = look(hsiscale.report(farm.result, tmp_path / "r.html"))
    assert "Overall accuracy was" in page.inner_text(".validation")
    assert "Like the training flights" in page.inner_text(".verdict")
    assert str(farm.folder) not in page.content()


def test_answers_need_neither_torch_nor_ray_and_print_no_warning(tmp_path, season):
    script = """
import sys
sys.modules.update(torch=None, ray=None)
from hsiscale.cli import main
for command in ("areas", "sample p.gpkg", "export m.tif", "export m.gpkg", "report r.html"):
    name, *out = command.split()
    assert main([name, "archive", *out, "--site", "north", "--from", "2024-01-01"]) == 0
import hsiscale
hsiscale.open_season("archive", "north").hsi.areas()
"""
    ran = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert (ran.returncode, "Warning" in ran.stderr) == (0, False), ran.stderr


def test_answers_from_a_bucket(tmp_path, season, s3):
    for file in (each for each in season.path.rglob("*") if each.is_file()):
        (Location.of(s3) / "archive" / file.relative_to(season.path).as_posix()).write(
            file.read_bytes()
        )
    assert hsiscale.areas(f"{s3}/archive") == hsiscale.areas(season.path)
    for _ in range(2):
        hsiscale.export(f"{s3}/archive", f"{s3}/m.tif", site="rival", overwrite=True)
        hsiscale.report(f"{s3}/archive", f"{s3}/r.html", overwrite=True)
    assert len(Location.of(s3).children()) == 7
