import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import hsiscale
from hsiscale.analysis.metrics import scores
from hsiscale.classes import ClassTable, CropClass
from tests.farm import crop, save_npy, scene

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
