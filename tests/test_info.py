import json
import os

import numpy as np
import pytest
from PIL import Image

import hsiscale
from hsiscale.classes import default_color
from hsiscale.formats.scene import SceneOptions
from hsiscale.workflows.labelling import LabelRequest, labels_of_strips
from hsiscale.workflows.overview import view_of
from hsiscale.workflows.strips import open_source
from tests.farm import IDS, crop, files_in, save_envi, save_npy, scene, start
from tests.label_files import save_table


def pixels_of(facts):
    return {each["id"]: each["pixels"] for each in facts["classes"]}


def counted(ids):
    return dict(zip(*np.unique(ids, return_counts=True), strict=True))


def test_a_source_and_its_cube_are_understood_alike(farm, tmp_path, cli):
    values = farm.values.copy()
    values[:50] = values[..., 3] = 0
    header = save_envi(tmp_path / "a.hdr", values, reflectance_scale_factor=10_000)
    cube = hsiscale.ingest(header, tmp_path / "a.zarr", labels=farm.labels)
    expected = {
        "height": 200,
        "width": 170,
        "bands": 24,
        "bad_bands": [3],
        "wavelength_range_nm": [400, 1000],
        "no_data_share": 0.25,
        "scale": 1e-4,
    }
    for arguments in ([header, "--labels", farm.labels], [cube]):
        facts = json.loads(cli("info", *arguments, "--json").out)
        assert {key: facts[key] for key in expected} == expected
        assert facts["resolution_m"] == pytest.approx(0.1, rel=1e-3)
        assert pixels_of(facts) == counted(farm.truth)
        text = cli("info", *arguments).out
        for words in ("200 rows × 170", "400.0 to 1000.0 nm, 1 bad", "32N", "25.0%", "0.1 m"):
            assert words in text


def test_a_bare_array_claims_nothing(farm, tmp_path, cli):
    text = cli("info", save_npy(tmp_path / "a.npy", farm.values)).out
    assert "wavelengths unknown" in text
    assert text.count("unknown") == 2


def test_models_and_results(farm, cli):
    model, result = (json.loads(cli("info", x, "--json").out) for x in (farm.model, farm.result))
    assert (model["kind"], result["kind"]) == ("model", "result")
    assert result["model_fingerprint"] == model["fingerprint"]
    assert pixels_of(model) == counted(farm.truth)
    assert pixels_of(result) == counted(crop(farm.result))
    assert "validation" in cli("info", farm.model).out
    assert "drift" in cli("info", farm.result).out


def test_folders(farm, tmp_path, cli):
    for name, height in (("a", 30), ("b", 40)):
        save_envi(tmp_path / f"flight/{name}.hdr", farm.values[:height])
    cubes = hsiscale.ingest(tmp_path / "flight", tmp_path / "cubes")
    maps = hsiscale.segment(cubes, farm.model, tmp_path / "maps")
    for folder, kind in ((tmp_path / "flight", "source"), (cubes, "cube"), (maps, "result")):
        strips = json.loads(cli("info", folder, "--json").out)["strips"]
        assert [(each["kind"], each["height"]) for each in strips] == [(kind, 30), (kind, 40)]
        assert "40 rows" in cli("info", folder).out
    assert cli("info", cubes, "--picture", tmp_path / "both.png").status == 0
    assert Image.open(tmp_path / "both.png").format == "PNG"


def test_the_picture_shows_every_class(farm, tmp_path, cli):
    table = save_table(tmp_path / "c.csv", r"10,$\frac$ 玉米")
    out = tmp_path / "new/p.png"
    ran = cli("info", farm.header, "--labels", farm.labels, "--classes", table, "--picture", out)
    assert ran.status == 0
    assert "Warning" not in ran.err
    drawn = {bytes(rgb).hex() for _, rgb in Image.open(out).convert("RGB").getcolors(2**24)}
    assert {default_color(each)[1:] for each in IDS} <= drawn


def test_the_pictures_spectra_are_means_over_measured_pixels(tmp_path):
    values, truth = scene(1300, 40)
    values[:100] = -9999
    header = save_envi(tmp_path / "a.hdr", values, data_ignore_value=-9999)
    (strip,) = open_source(header, SceneOptions()).strips
    request = LabelRequest(save_npy(tmp_path / "l.npy", truth), None, None, None, None, None)
    view = view_of(strip, *labels_of_strips([strip], request.open()))
    assert np.array_equal(view.classes.ids[view.index], truth[::2, ::2])
    assert not view.true_color[:50].any()
    for each, spectrum in zip(view.classes, view.spectra, strict=True):
        assert spectrum == pytest.approx(values[100:][truth[100:] == each.id].mean(axis=0))


def test_what_info_cannot_do_is_refused_with_nothing_written(farm, tmp_path, cli):
    (tmp_path / "mine.png").write_text("a user's file")
    (tmp_path / "empty").mkdir()
    before = files_in(tmp_path)
    for arguments, words in [
        ([tmp_path / "absent.hdr"], "not found"),
        ([tmp_path / "empty"], "no hyperspectral cube"),
        ([farm.cube, "--picture", tmp_path / "p.jpg"], ".png"),
        ([farm.cube, "--picture", tmp_path / "mine.png", "--overwrite"], "didn't write"),
        ([farm.cube, "--picture", farm.cube / "p.png"], "inside"),
        ([farm.model, "--picture", tmp_path / "p.png"], "no spectra"),
        ([farm.cube, "--class-field", "crop"], "--labels"),
    ]:
        ran = cli("info", *arguments)
        assert (ran.status, ran.out) == (2, "")
        assert words in ran.err
        assert files_in(tmp_path) == before


def test_a_name_that_the_terminal_cannot_show_is_escaped(farm, tmp_path):
    table = save_table(tmp_path / "c.csv", "10,玉米")
    windows_pipe = {**os.environ, "PYTHONIOENCODING": "cp1252"}
    arguments = farm.header, "--labels", farm.labels, "--classes", table
    process = start("info", *arguments, env=windows_pipe, encoding="cp1252")
    assert r"\u7389\u7c73" in process.communicate()[0]
    assert process.returncode == 0
