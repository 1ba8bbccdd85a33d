import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.utils.estimator_checks import check_estimator

from hsiscale.features import lsp
from hsiscale.features.lsp import LocalSimilarityProjection, local_scatters


def naive_scatters(rows, labels, m):
    """The paper's double sums, with LFDA's weights."""
    n, width = rows.shape
    gamma = []
    for row, label in zip(rows, labels, strict=True):
        distances = sorted(np.linalg.norm(row - other) for other in rows[labels == label])
        gamma.append(distances[min(m, len(distances) - 1)])
    between, within = np.zeros((2, width, width))
    for i, j in np.ndindex(n, n):
        if i == j:
            continue
        step = rows[i] - rows[j]
        if labels[i] == labels[j]:
            affinity = np.exp(-(step @ step) / (gamma[i] * gamma[j]))
            size = (labels == labels[i]).sum()
            within += affinity / size * np.outer(step, step) / 2
            between += affinity * (1 / n - 1 / size) * np.outer(step, step) / 2
        else:
            between += np.outer(step, step) / n / 2
    return between, within


def classes_of(sizes, width=5, seed=0):
    random = np.random.default_rng(seed)
    labels = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    centres = random.normal(0, 2, (len(sizes), width))
    return centres[labels] + random.normal(size=(len(labels), width)), labels


@given(st.lists(st.integers(1, 9), min_size=2, max_size=4), st.integers(1, 7), st.integers(0, 99))
def test_the_scatters_are_the_papers_double_sums(sizes, m, seed):
    rows, labels = classes_of(sizes, seed=seed)
    assert np.allclose(local_scatters(rows, labels, m), naive_scatters(rows, labels, m))


def test_the_projection_maximises_the_papers_criterion():
    rows, labels = classes_of([20, 14, 9, 25])
    between, within = naive_scatters(rows, labels, 7)
    axes = LocalSimilarityProjection(2, ridge=1e-12).fit(rows, labels).components_.T
    reached = np.trace(np.linalg.solve(axes.T @ within @ axes, axes.T @ between @ axes))
    assert reached == pytest.approx(scipy.linalg.eigvalsh(between, within)[-2:].sum())


def test_it_finds_a_class_of_two_clusters_which_plain_discriminant_analysis_misses():
    random = np.random.default_rng(0)
    rows = random.normal(0, 0.5, (300, 2))
    rows[:, 0] += np.repeat([-3, 3, 0], 100)
    labels = np.repeat([0, 0, 1], 100)
    rows[:, 1] += 0.5 * labels
    across, along = LinearDiscriminantAnalysis().fit(rows, labels).coef_[0]
    assert abs(across) < 0.1 * along
    assert LocalSimilarityProjection(1).fit(rows, labels).components_[0, 0] > 0.99


@pytest.mark.parametrize("fault", ["wide", "dead band", "twin bands", "copies", "one each"])
def test_singular_scatter_still_gives_axes_that_part_the_classes(fault):
    rows, labels = classes_of(
        [1, 1] if fault == "one each" else [3, 12], 200 if fault == "wide" else 6
    )
    rows[:, 2] += 20 * labels
    if fault == "dead band":
        rows[:, 0] = 7
    elif fault == "twin bands":
        rows[:, 0] = rows[:, 1]
    elif fault == "copies":
        rows = np.array([rows[labels == each][0] for each in labels])
    with np.errstate(divide="raise", invalid="raise"):
        projected = LocalSimilarityProjection(3).fit_transform(rows, labels)
    assert np.isfinite(projected).all()
    one, other = (projected[labels == each, 0] for each in (0, 1))
    assert one.max() < other.min() or other.max() < one.min()


def test_the_fit_sees_a_balanced_sample_however_large_the_scene(monkeypatch):
    seen = []

    def counting(rows, labels, neighbours):
        seen.append(np.bincount(labels).tolist())
        return local_scatters(rows, labels, neighbours)

    monkeypatch.setattr(lsp, "local_scatters", counting)
    LocalSimilarityProjection(2, max_per_class=50).fit(*classes_of([100_000, 3000, 4]))
    assert seen == [[50, 50, 4]]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_it_passes_scikit_learns_own_checks():
    outcomes = check_estimator(LocalSimilarityProjection())
    assert sum(each["status"] == "passed" for each in outcomes) > 30
