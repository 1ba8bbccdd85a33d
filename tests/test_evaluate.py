import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import hsiscale
from hsiscale.analysis.metrics import scores
from hsiscale.classes import ClassTable, CropClass
from tests.farm import crop, save_envi, save_npy, scene
from tests.maps import MAIZE, NONE, WHEAT, field, filled, save_result, save_shapes, utm

CLASSES = ClassTable(CropClass.of(each) for each in range(5))


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=60))
def test_metrics_agree_with_scikit_learn(pairs):
    true, mapped = np.array(pairs).T
    every = {"labels": range(5), "average": None, "zero_division": 0}
    figures = scores(metrics.confusion_matrix(true, mapped, labels=range(5)), CLASSES)
    assert figures["oa"] == pytest.approx(metrics.accuracy_score(true, mapped))
    assert figures["aa"] == pytest.approx(metrics.balanced_accuracy_score(true, mapped))
    kappa = np.nan if figures["kappa"] is None else figures["kappa"]
    assert kappa == pytest.approx(metrics.cohen_kappa_score(true, mapped), nan_ok=True)
    for name, reference in [
        ("precision", metrics.precision_score),
        ("recall", metrics.recall_score),
        ("iou", metrics.jaccard_score),
    ]:
        ours = [each[name] or 0 for each in figures["classes"]]
        assert ours == pytest.approx(reference(true, mapped, **every))


def test_evaluate_scores_labelled_pixels_across_windows(farm, tmp_path, cli):
    values, truth = scene(800, 60, seed=2)
    values[:5] = 0
    result = farm.segment(tmp_path, values, origin=(700_000, 5_300_000))
    labels = np.roll(truth, 4, axis=1)
    labels[100:200], labels[300:310] = 0, 999  # unlabelled, and a class that the model lacks
    ran = cli("evaluate", result, "--labels", save_npy(tmp_path / "l.npy", labels), "--json")
    figures, scored = json.loads(ran.out), (labels > 0) & values.any(axis=-1)
    true, mapped = labels[scored], crop(result)[scored]
    assert figures["confusion"] == metrics.confusion_matrix(true, mapped).tolist()
    assert figures["kappa"] == pytest.approx(metrics.cohen_kappa_score(true, mapped))
    assert figures["unmapped_pixels"] == 5 * 60
    assert "trained on" not in ran.err


def test_evaluating_on_training_ground_is_warned_of(farm, cli):
    for labels in ([], ["--labels", farm.labels], ["--labels", farm.cube]):
        ran = cli("evaluate", farm.result, *labels)
        assert "trained on this ground" in ran.err
        assert "34,000 pixels" in ran.out


def test_labels_that_do_not_fit_are_refused(farm, tmp_path):
    for labels, words in [(farm.truth[:50], "50"), (0 * farm.truth, "no labelled pixel|no label")]:
        with pytest.raises(hsiscale.InputError, match=words):
            hsiscale.evaluate(farm.result, save_npy(tmp_path / "l.npy", labels))
    with pytest.raises(hsiscale.InputError, match="no split"):
        hsiscale.evaluate(farm.result, split="test")


def test_shared_ground_is_scored_once_for_each_date_by_the_strip_that_wins(tmp_path):
    maps, june, east = tmp_path / "maps", {"acquired": "2024-06-01"}, filled(WHEAT)
    east[:10] = NONE
    save_result(maps / "west", filled(MAIZE), confidence=0.6, **june)
    save_result(maps / "east", east, utm(60), confidence=0.9, **june)
    labels = save_shapes(tmp_path / "l.gpkg", [field(0, 0, 160, 100)], crop=["Maize"])
    figures = hsiscale.evaluate(maps, labels)
    assert (figures["confusion"][0], figures["unmapped_pixels"]) == ([6400, 9000, 0], 600)
    save_result(maps / "july", filled(MAIZE), acquired="2024-07-01")
    assert hsiscale.evaluate(maps, labels)["confusion"][0] == [16_400, 9000, 0]


def test_ground_labelled_on_one_strip_is_scored_whichever_wins(farm, tmp_path):
    for name, columns, east in (("a", np.s_[:60], 500_000), ("b", np.s_[30:90], 500_003)):
        save_envi(tmp_path / f"f/{name}.hdr", farm.values[:40, columns], origin=(east, 5_300_000))
    cubes = hsiscale.ingest(tmp_path / "f", tmp_path / "cubes")
    corner = np.pad(farm.truth[:5, 80:90], ((0, 35), (50, 0)))
    for name, labels in (("a", farm.truth[:40, :60]), ("b", corner)):
        hsiscale.label(f"{cubes}/{name}.zarr", save_npy(tmp_path / "l.npy", labels))
    figures = hsiscale.evaluate(hsiscale.segment(cubes, farm.model, tmp_path / "maps"))
    assert np.sum(figures["confusion"]) == 40 * 60 + 5 * 10
