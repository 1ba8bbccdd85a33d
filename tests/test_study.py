import csv
import html
import pickle
import re
import shlex
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file
from scipy.ndimage import maximum_filter
from sklearn.metrics import confusion_matrix

import hsiscale
from hsiscale.analysis.study_results import RunRecord
from hsiscale.classes import Split
from hsiscale.location import Location
from hsiscale.store.cube import Cube
from hsiscale.store.workspace import FolderJournal
from hsiscale.training import loop
from hsiscale.training.holdout import Role
from hsiscale.training.recipes import RECIPES
from hsiscale.workflows import study as workflow
from hsiscale.workflows.study_ground import StudyGround
from tests.conftest import REPOSITORY
from tests.farm import IDS, crop, save_envi, save_npy, scene, start
from tests.uav_layout import build_miniature

QUICK = {"epochs": 2, "steps": 4}
FIGURES = ("kappa", "oa", "aa")


@pytest.fixture
def in_this_process(monkeypatch):
    """Saves each run the seconds that importing torch takes."""
    monkeypatch.setattr(workflow, "in_own_process", lambda task, log_level: task())


class Plot:
    """A small simulated scene, whose last rows are test ground."""

    def __init__(self, folder, values=None, labels=None, **options):
        own, self.truth = scene(64, 100, field=(13, 17))
        self.values = own if values is None else values
        self.test = self.truth.copy()
        self.test[:44] = 0
        source = save_envi(folder / "plot.hdr", self.values)
        labels = save_npy(folder / "all.npy", self.truth if labels is None else labels)
        self.test_file = save_npy(folder / "test.npy", self.test)
        self.cube = hsiscale.ingest(source, folder / "plot.zarr", labels=labels, **options)

    def study(self, out, recipes, repeats=1, **options):
        options = {"test_labels": self.test_file, "settings": QUICK, "workers": 1, **options}
        return Path(hsiscale.study(self.cube, out, recipes=recipes, repeats=repeats, **options))


@pytest.fixture(scope="module")
def plot(tmp_path_factory):
    return Plot(tmp_path_factory.mktemp("plot"))


def results(study):
    with Path(study, "results.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def page(study):
    return Path(study, "study.html").read_text("utf-8")


def table(study, title):
    section = page(study).split(f"<h2>{title}</h2>")[1].split("<tbody>")[1].split("</tbody>")[0]
    rows = (re.findall(r"<t[hd][^>]*>(.*?)</t[hd]>", row) for row in section.split("</tr>")[:-1])
    return {html.unescape(name): cells for name, *cells in rows}


def model_of(study, run):
    return hsiscale.info(study / "runs" / run / "model")


def test_a_studys_figures_are_those_of_segment_and_evaluate(plot, tmp_path, in_this_process):
    settings = {"epochs": 8, "steps": 30, "learning_rate": 0.004}
    study = plot.study(tmp_path / "s", "default spatial-pca svm", 2, settings=settings)
    rows = results(study)
    assert [(row["recipe"], row["seed"]) for row in rows] == [
        (name, seed) for name in ("default", "spatial-pca", "svm") for seed in "01"
    ]
    for row in rows[1:3]:
        model = study / "runs" / f"{row['recipe']}-seed{row['seed']}" / "model"
        result = hsiscale.segment(plot.cube, model, tmp_path / row["recipe"])
        expected = hsiscale.evaluate(result, plot.test_file)
        assert [float(row[key]) for key in FIGURES] == pytest.approx([expected[k] for k in FIGURES])
        assert int(row["pixels"]) == 20 * 100
        assert int(row["parameters"]) == hsiscale.info(model)["parameters"]
    assert float(rows[4]["oa"]) > 0.97
    oa = [float(row["oa"]) for row in rows[2:4]]
    shown = table(study, "Accuracy")["spatial-pca"]
    assert shown[1] == f"{np.mean(oa):.4f} ± {np.std(oa, ddof=1):.4f}"
    assert shown[3:] == ["2", "8 epochs (set: epochs=8 learning_rate=0.004)"]
    assert len(table(study, "Accuracy of each class")) == len(IDS)
    assert "Published" not in page(study)
    assert not re.search(r'(src|href)="(?!data:)', page(study))


def test_test_ground_teaches_nothing(plot, tmp_path, in_this_process):
    # Its spectra lie in patches as unlabelled context, but nothing is fitted to them.
    labels, values = plot.truth.copy(), plot.values.copy()
    labels[44:], values[44:] = np.roll(labels[44:], 17, axis=1), values[44:, :, ::-1]
    plots = [plot, Plot(tmp_path / "a", labels=labels), Plot(tmp_path / "b", values=values)]
    names = ["default", "pca-fusion", "spatial-lsp"]
    studies = [each.study(tmp_path / f"s{n}", [*names, "svm"]) for n, each in enumerate(plots)]
    for name in names:
        one, other = (model_of(each, f"{name}-seed0") for each in studies[:2])
        assert (one["fingerprint"], one["validation"]) == (
            other["fingerprint"],
            other["validation"],
        )
        assert sum(each["pixels"] for each in one["classes"]) == 44 * 100
    assert results(studies[0])[-1]["oa"] == results(studies[1])[-1]["oa"]
    for name in names[1:]:
        one, other = (
            load_file(each / "runs" / f"{name}-seed0" / "model" / "weights.safetensors")
            for each in studies[::2]
        )
        for key in ("network.projection", "normaliser.matrix", "normaliser.offset"):
            assert np.array_equal(one[key], other[key])


def test_held_out_test_blocks_are_apart_from_training_and_validation_in_every_strip(tmp_path):
    values, truth = scene(200, 320)
    cubes = []
    for name, left in (("west", 0), ("east", 120)):
        part = np.s_[:, left : left + 200]
        source = save_envi(tmp_path / f"{name}.hdr", values[part], origin=(5e5 + left / 10, 53e5))
        labels = save_npy(tmp_path / f"{name}.npy", truth[part])
        cubes.append(Cube.open(Location(hsiscale.ingest(source, tmp_path / name, labels=labels))))
    ground = StudyGround.survey(cubes, None, False)
    tested, used = np.zeros((2, *truth.shape), bool)
    for number, left in enumerate((0, 120)):
        window = cubes[number].grid.window
        tested[:, left : left + 200] |= ground.read_test((number, window))[0]
        roles = ground.training.read(number, window)[1]
        used[:, left : left + 200] |= roles != Role.UNUSED
        assert (roles == Role.VALIDATION).any()
    assert set(truth[tested]) == set(IDS)
    assert 0.08 < tested.mean() < 0.25
    assert not (maximum_filter(used, 3) & tested).any()


def test_a_class_and_a_cube_that_only_the_test_has_are_scored(tmp_path, in_this_process):
    values, truth = scene(64, 100, field=(13, 17))
    taught = save_npy(tmp_path / "l.npy", np.where(truth == 40, 0, truth))
    hsiscale.ingest(save_envi(tmp_path / "a.hdr", values), tmp_path / "c/a.zarr", labels=taught)
    far = {"origin": (500_100, 5_300_000)}
    hsiscale.ingest(save_envi(tmp_path / "b.hdr", values, **far), tmp_path / "c/b.zarr")
    test = save_envi(tmp_path / "test.hdr", truth[..., None], centres=None, **far)
    options = {"recipes": "random-forest", "repeats": 1, "test_labels": test}
    (row,) = results(hsiscale.study(tmp_path / "c", tmp_path / "s", **options))
    assert (int(row["pixels"]), float(row["recall 40 class 40"])) == (truth.size, 0)
    assert float(row["aa"]) == pytest.approx(0.75, abs=0.01)


def test_runs_share_patches_and_resume(plot, tmp_path, monkeypatch, in_this_process):
    names, save, saved = "pca-fusion spatial-pca spectral", FolderJournal.save, []

    def save_and_die_in_the_second_run(journal, checkpoint):
        save(journal, checkpoint)
        saved.append(checkpoint.notes["state"]["done"])
        if len(saved) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(FolderJournal, "save", save_and_die_in_the_second_run)
    with pytest.raises(KeyboardInterrupt):
        plot.study(tmp_path / "s", names, repeats=2)
    assert not (tmp_path / "s").exists()
    assert len(list(tmp_path.glob("s.partial/*/patches/*"))) == 1
    with pytest.raises(hsiscale.InputError):  # a slip costs none of the finished work
        plot.study(tmp_path / "s", names, settings={"components": 99})
    resumed = plot.study(tmp_path / "s", names, repeats=1)
    assert saved == [1, 2, 1, 2, 1, 2]
    assert sorted(each.name for each in tmp_path.iterdir()) == ["s"]
    for name in names.split()[1:]:
        alone = plot.study(tmp_path / name, name)
        one, other = (model_of(each, f"{name}-seed0")["fingerprint"] for each in (resumed, alone))
        assert one == other


def test_a_killed_study_takes_its_run_with_it_and_continues(plot, tmp_path, cli):
    command = ["study", plot.cube, "--out", tmp_path / "s", "--repeats", 1, "--workers", 1]
    command += ["--recipes", "svm", "spatial-pca", "--set"]
    with start(*command, "epochs=100000", "--set", "learning_rate=1e-7") as running:
        try:
            while not list(tmp_path.glob("s.partial/*/checkpoints/*/progress.json")):
                assert running.poll() is None, running.stderr.read()
                time.sleep(0.05)
            assert psutil.Process(running.pid).children()
        finally:
            running.kill()
        # The run holds the other end of this pipe for as long as it lives.
        assert "Traceback" not in running.communicate(timeout=60)[1]
    assert not list(tmp_path.glob("s.partial/*/store/runs/spatial-pca-seed0/run.json"))
    ran = cli(*command, "epochs=1")
    assert (ran.status, "svm-seed0: kept" in ran.err) == (0, True), ran.err
    assert [row["length"] for row in results(tmp_path / "s")] == ["", "1"]
    assert all(float(row["peak_memory_bytes"]) > 1e8 for row in results(tmp_path / "s"))
    assert "held-out blocks" in page(tmp_path / "s")


def test_a_long_run_never_takes_up_the_patches_of_one_too_short_for_hints(
    plot, tmp_path, monkeypatch
):
    folders = []

    def stop(engine, ground, recipe, folder):
        folders.append(folder)
        raise KeyboardInterrupt

    monkeypatch.setattr(workflow, "prepare", stop)
    for steps in (4, 5, 2000):
        with pytest.raises(KeyboardInterrupt):
            plot.study(tmp_path / "s", "default", settings={"steps": steps})
    assert folders[0] == folders[1] != folders[2]


def test_a_stopped_study_runs_an_edited_network_again(plot, tmp_path, monkeypatch):
    ran = []

    def run(task, log_level):
        if task.func.row.name == "svm":
            raise KeyboardInterrupt
        ran.append(task())

    monkeypatch.setattr(workflow, "in_own_process", run)
    for checksum, runs in ((1, 1), (1, 1), (2, 2)):
        monkeypatch.setattr("hsiscale.training.recipes.source_checksum", lambda _, c=checksum: c)
        with pytest.raises(KeyboardInterrupt):
            plot.study(tmp_path / "s", "spatial-pca svm")
        assert len(ran) == runs


def test_a_study_in_a_bucket_resumes_and_equals_one_on_a_disk(plot, tmp_path, s3, monkeypatch):
    for name in ("plot.hdr", "plot.bip", "all.npy", "test.npy"):
        Location.of(plot.test_file.parent / name).copy_to(Location.of(f"{s3}/{name}"))
    cube = hsiscale.ingest(f"{s3}/plot.hdr", f"{s3}/plot.zarr", labels=f"{s3}/all.npy")
    options = {"test_labels": f"{s3}/test.npy", "settings": QUICK, "repeats": 1, "workers": 1}
    ran = []

    def run(task, log_level):
        ran.append(task.func.row.name)
        if ran == ["random-forest", "spatial-pca", "svm"]:
            raise KeyboardInterrupt
        pickle.loads(pickle.dumps(task))()

    monkeypatch.setattr(workflow, "in_own_process", run)
    with pytest.raises(KeyboardInterrupt):
        hsiscale.study(cube, f"{s3}/study", recipes="random-forest spatial-pca svm", **options)
    study = Location.of(hsiscale.study(cube, f"{s3}/study", recipes="spatial-pca svm", **options))
    assert ran[3:] == ["svm"]
    assert {each.name for each in (study / "runs").children()} == {"spatial-pca-seed0", "svm-seed0"}
    assert not [name for name, _ in Location.of(s3).walk() if ".partial" in name]
    (study / "study.html").copy_to(Location.of(tmp_path / "study.html"))
    local = plot.study(tmp_path / "local", "spatial-pca svm")
    assert table(tmp_path, "Accuracy") == table(local, "Accuracy")
    model = hsiscale.info(f"{study}/runs/spatial-pca-seed0/model")
    assert model["fingerprint"] == model_of(local, "spatial-pca-seed0")["fingerprint"]


@pytest.mark.slow
def test_ray_gives_the_study_that_one_process_gives(plot, tmp_path):
    studies = [
        plot.study(tmp_path / engine, "spatial-lsp random-forest", engine=engine, workers=workers)
        for engine, workers in (("local", 1), ("ray", 2))
    ]
    assert table(studies[0], "Accuracy") == table(studies[1], "Accuracy")
    assert len({model_of(each, "spatial-lsp-seed0")["fingerprint"] for each in studies}) == 1


def test_the_documented_commands_run_on_a_miniature_of_uav_hsi_crop(
    tmp_path, cli, monkeypatch, in_this_process
):
    manual = (REPOSITORY / "docs" / "study.md").read_text("utf-8")
    ingest, study = map(shlex.split, re.findall(r"^hsiscale (.* uav-cubes\b.*)$", manual, re.M))
    monkeypatch.chdir(tmp_path)
    wholes = build_miniature(ingest[1], rows=2, cols=1, bands=20)
    assert cli(*ingest).status == 0
    brief = ["--set=epochs=1", "--set=steps=2", "--set=depth=1", "--repeats=1", "--workers=1"]
    ran = cli(*study, *brief)
    assert ran.status == 0, ran.err
    folder = ran.out.strip()
    rows = {(row["recipe"], row["components"]): row for row in results(folder)}
    assert len(rows) == len(RECIPES) + 2 + 3  # the baselines, and the sweep
    truth = np.concatenate([labels[split == Split.TEST] for labels, split in wholes.values()])
    forest, padding = rows["random-forest", ""], (truth == 0).mean()
    assert float(forest["oa"]) > 0.97
    for row in rows.values():
        assert (int(row["pixels"]), row["classes_scored"]) == ((truth > 0).sum(), "4")
        assert int(row["paper_protocol_pixels"]) == len(truth)
        own_oa, own_aa = float(row["patchwise_oa"]), float(row["patchwise_aa"])
        assert float(row["paper_protocol_oa"]) == pytest.approx(padding + (1 - padding) * own_oa)
        assert float(row["paper_protocol_aa"]) == pytest.approx((1 + 4 * own_aa) / 5)
    accuracy = table(folder, "Accuracy")
    assert accuracy["pca-fusion"][:3] == ["0.8582 ± 0.0036", "0.8800 ± 0.0033", "0.4918 ± 0.0020"]
    assert accuracy["random-forest"][4] == f"{float(forest['paper_protocol_oa']):.4f}"
    assert list(table(folder, "Number of components")) == ["3", "5", "10", "20"]
    assert page(folder).count("<figcaption>test labels<") == 3


def test_a_patch_mapped_alone_is_mapped_as_a_scene_of_its_own(plot, tmp_path, in_this_process):
    study = plot.study(tmp_path / "s", "spectral", settings={"epochs": 10, "learning_rate": 0.01})
    run, expected = study / "runs" / "spectral-seed0", 0
    for name, part in (("west", np.s_[:, :96]), ("east", np.s_[:, 96:])):
        source = save_envi(tmp_path / f"{name}.hdr", plot.values[part])
        mapped = crop(hsiscale.segment(source, run / "model", tmp_path / name))
        expected += confusion_matrix(plot.test[part].ravel(), mapped.ravel(), labels=sorted(IDS))
    record = RunRecord.read(Location.of(run))
    assert np.array_equal(np.array(record.alone)[1:, 1:], expected)
    assert record.alone != record.stitched


def test_class_names_stay_text(tmp_path, in_this_process):
    names = ["<script>alert(1)</script>", "=1+1", "{{ 7 * 7 }}", "Maïs $x^$"]
    lines = ["id,name", *(f"{number},{name}" for number, name in zip(IDS, names, strict=True))]
    (tmp_path / "classes.csv").write_text("\n".join(lines), "utf-8")
    study = Plot(tmp_path, classes=tmp_path / "classes.csv").study(tmp_path / "s", "svm")
    assert "<script" not in page(study)
    expected = {f"{number} {name}" for number, name in zip(IDS, names, strict=True)}
    assert set(table(study, "Accuracy of each class")) == expected
    assert {f"recall {each}" for each in expected} < results(study)[0].keys()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--recipes", "transunet"], "Did you mean hsi-transunet?"),
        (["--set", "components=25"], "only 24 bands"),
        (["--test-labels", "missing.npy"], "does not exist"),
        (["--test-labels", "all.npy"], "leaves nothing to train on"),
        (["--test-labels", "foreign.npy"], "No class that"),
        (["--class-field", "crop"], "--test-labels"),
    ],
)
def test_bad_input_is_refused_before_any_run(plot, tmp_path, cli, monkeypatch, arguments, words):
    monkeypatch.chdir(plot.test_file.parent)
    save_npy("foreign.npy", (plot.test > 0).astype("uint8"))
    ran = cli("study", plot.cube, "--out", tmp_path / "s", *arguments)
    assert (ran.status, words in ran.err) == (2, True), ran.err
    assert not list(tmp_path.iterdir())


def test_test_labels_on_no_data_are_refused(plot, tmp_path):
    blank = Plot(tmp_path, values=plot.values * (plot.test == 0)[..., None])
    with pytest.raises(hsiscale.InputError, match="all on no data"):
        blank.study(tmp_path / "s", "svm")
