"""Classifiers of single pixels, to set beside the networks. They are never stored."""

from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from hsiscale.features.lsp import balanced_sample
from hsiscale.training.holdout import Role

_TREES = 200
# An SVM's cost grows with the square of its sample.
_SVM_PIXELS, _SEARCH_PIXELS = 6000, 3000
# The first of each wins a tie. Gamma is in units of 1 / bands.
_PENALTIES, _GAMMAS = (100, 10, 1000), (1, 0.25, 4)
_PIXELS_AT_ONCE = 1024


@dataclass(frozen=True)
class Baseline:
    """`settings` are the ones that it was fitted with."""

    classifier: Any
    settings: dict[str, Any]

    def __call__(self, spectra: NDArray[Any]) -> NDArray[np.int16]:
        labels = np.empty(len(spectra), np.int16)
        for start in range(0, len(spectra), _PIXELS_AT_ONCE):
            part = slice(start, start + _PIXELS_AT_ONCE)
            labels[part] = self.classifier.predict(spectra[part])
        return labels


def fit_baseline(
    name: str, spectra: NDArray[Any], labels: NDArray[Any], roles: NDArray[Any], seed: int
) -> Baseline:
    """Fit on a sample of every role. An SVM first has its settings judged on the held-out ones."""
    if name == "random-forest":
        forest = RandomForestClassifier(_TREES, random_state=seed)
        return Baseline(forest.fit(spectra, labels), {"trees": _TREES})
    random = np.random.RandomState(seed)

    def at_most(pixels: int, among: NDArray[np.bool_]) -> tuple[NDArray[Any], NDArray[Any]]:
        counts = np.bincount(labels[among])
        fitting = np.minimum.outer(np.arange(counts.max() + 1), counts).sum(axis=1) <= pixels
        kept = balanced_sample(labels[among], max(int(fitting.sum()) - 1, 1), random)
        return spectra[among][kept], labels[among][kept]

    training, judged = roles == Role.TRAIN, roles == Role.VALIDATION
    choices = list(product(_PENALTIES, (each / spectra.shape[1] for each in _GAMMAS)))
    penalty, gamma = choices[0]
    if judged.any() and len(np.unique(labels[training])) > 1:
        fitted_on, judged_on = (at_most(_SEARCH_PIXELS, each) for each in (training, judged))
        penalty, gamma = max(
            choices, key=lambda each: _svm(*each).fit(*fitted_on).score(*judged_on)
        )
    machine = _svm(penalty, gamma).fit(*at_most(_SVM_PIXELS, np.ones(len(labels), bool)))
    return Baseline(machine, {"C": penalty, "gamma": gamma})


def _svm(penalty: float, gamma: float) -> Any:
    # As a function, the kernel is one matrix product. libsvm's own goes pair by pair.
    kernel = partial(rbf_kernel, gamma=gamma)
    return make_pipeline(StandardScaler(), SVC(C=penalty, kernel=kernel))
