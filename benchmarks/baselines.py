"""The `default` recipe beside an SVM and a random forest, on scenes unlike the usual splits.

    python -m benchmarks.baselines [--jasper JasperRidge2_R198.mat]

Every labelled pixel that is not drawn for training is scored. Each figure is the mean of three
draws of labels.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from scipy.spatial import KDTree
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks.accuracy import CENTRES, TRUTH, VALUES, mapped, overall, train
from benchmarks.timing import print_table
from hsiscale.progress import log

_DRAWS = 3


def small_objects(random, side=96):
    """Real spectra of nine crops, in simulated objects of about four pixels."""
    seeds = random.uniform(0, side, (side**2 // 4, 2))
    crops = random.choice([2, 3, 5, 6, 10, 11, 12, 14, 15], len(seeds))
    truth = crops[KDTree(seeds).query(np.moveaxis(np.indices((side, side)), 0, -1))[1]]
    values = np.zeros((side, side, len(CENTRES)))
    for crop in np.unique(truth):
        values[truth == crop] = random.choice(VALUES[crop == TRUTH], (truth == crop).sum())
    return values, CENTRES, truth


def jasper_ridge(path):
    """A real scene, model-labelled: each pixel's class is its largest of four unmixed materials."""
    spectra = loadmat(path)["Y"].T.astype(float)
    clusters = KMeans(12, n_init=1, random_state=0).fit(spectra).cluster_centers_
    rest, materials = clusters / np.linalg.norm(clusters, axis=1, keepdims=True), []
    for _ in range(4):
        purest = np.linalg.norm(rest, axis=1).argmax()
        materials.append(clusters[purest])
        rest = rest - np.outer(rest @ rest[purest], rest[purest]) / np.square(rest[purest]).sum()
    truth = (spectra @ np.linalg.pinv(materials)).argmax(axis=1) + 1
    return spectra.reshape(100, 100, -1), np.linspace(400, 2500, 198), truth.reshape(100, 100)


def bright_and_dark(values):
    """The same scene, model-labelled by six clusters that differ mainly in brightness."""
    spectra = np.sqrt(values.reshape(-1, values.shape[-1]))
    return KMeans(6, n_init=1, random_state=0).fit_predict(spectra).reshape(values.shape[:2]) + 1


def errors(folder, values, centres, truth, per_class, seed):
    random, labels = np.random.default_rng(seed), np.zeros_like(truth)
    for each in np.unique(truth[truth > 0]):
        labels.flat[random.choice(np.flatnonzero(truth == each), per_class, replace=False)] = each
    test = np.where(labels > 0, 0, truth)
    model = train(folder, labels, seed, values, centres)
    shares = [100 - overall(mapped(folder, model, values, centres), test)]
    for other in (
        make_pipeline(StandardScaler(), SVC(C=100)),
        RandomForestClassifier(random_state=0),
    ):
        other.fit(values[labels > 0], labels[labels > 0])
        shares.append(100 - 100 * other.score(values[test > 0], test[test > 0]))
    return shares


def cases(jasper):
    yield "Indian Pines", (VALUES, CENTRES, TRUTH), 5
    yield "simulated objects of about 4 pixels", small_objects(np.random.default_rng(0)), 50
    if jasper:
        values, centres, materials = jasper_ridge(jasper)
        for name, truth in {"materials": materials, "clusters": bright_and_dark(values)}.items():
            for count in (30, 5):
                yield f"Jasper Ridge, {name}", (values, centres, truth), count


def rows(folder, jasper):
    for name, scene, count in cases(jasper):
        shares = np.mean([errors(folder, *scene, count, seed) for seed in range(_DRAWS)], axis=0)
        yield name, count, *(f"{share:.1f}" for share in shares)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jasper", type=Path)
    jasper = parser.parse_args().jasper
    log.setLevel(logging.ERROR)
    headings = ["% of pixels wrong", "labels a class", "`default`", "SVM", "random forest"]
    with tempfile.TemporaryDirectory() as scratch:
        print_table(headings, rows(Path(scratch), jasper))


if __name__ == "__main__":
    main()
