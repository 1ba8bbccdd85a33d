from functools import reduce
from operator import add

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA

from hsiscale.bands import Bands
from hsiscale.errors import InputError
from hsiscale.features.gabor import GaborFilter
from hsiscale.features.moments import Moments
from hsiscale.features.pca import noise_adjusted_components, principal_components
from hsiscale.features.per_pixel import FoldedProduct, LinearMap, Normaliser
from hsiscale.features.resampling import check_overlap, to_model_bands

seeds = st.integers(0, 2**16)


@given(seeds, st.lists(st.integers(0, 300), max_size=5))
def test_pca_from_merged_shards_agrees_with_scikit_learn(seed, cuts):
    random = np.random.default_rng(seed)
    rows = 30_000 + random.normal(size=(300, 12)) * np.arange(1, 13) @ random.normal(size=(12, 12))
    merged = reduce(add, map(Moments.of, np.split(rows, sorted(cuts))))
    variances, directions = principal_components(merged.covariance, 4)
    expected = PCA(4, svd_solver="full").fit(rows)
    assert np.allclose(merged.mean, expected.mean_)
    assert np.allclose(variances, expected.explained_variance_)
    assert np.allclose(directions.T, expected.components_, atol=1e-6)


def test_noise_adjusted_components_rank_a_faint_clean_feature_above_loud_noise():
    components = noise_adjusted_components(np.diag([101.0, 1.0]), np.diag([100.0, 0.01]), 2)
    assert np.allclose(np.abs(components[:, 0]), [0, 1])


@pytest.mark.parametrize("size", [5, 7])
def test_gabor_filtering_agrees_with_opencv(size):
    image = np.random.default_rng(0).normal(size=(3, 40, 33)).astype(np.float32)
    gabor = GaborFilter(3, size)
    gabor.draw_kernel()
    kernel = cv2.getGaborKernel((size, size), 0.56 * (size - 1), np.pi / 4, size - 1, 0.5, 0)
    kernel /= np.abs(kernel).sum()
    expected = [cv2.filter2D(plane, -1, kernel, borderType=cv2.BORDER_CONSTANT) for plane in image]
    assert np.allclose(gabor(torch.from_numpy(image)[None])[0], expected, atol=1e-5)


@given(seeds, st.booleans(), st.sampled_from(["int16", "uint16", "float32", "float64"]))
def test_the_folded_product_equals_its_steps(seed, by_brightness, dtype):
    random = np.random.default_rng(seed)
    stored = random.uniform(500, 9000, (7, 9, 10)).astype(dtype)
    stored[..., 4], stored[0, 0], stored[1, 1, 2] = 9999, 0, 9999
    gains, offsets = tuple(random.uniform(1e-4, 2e-4, 10)), tuple(random.uniform(0, 0.1, 10))
    bands = Bands(10, dtype, bad=(4,), nodata=9999, gains=gains, offsets=offsets)
    normaliser = Normaliser(by_brightness, LinearMap.of(random.normal(size=(9, 5)), np.ones(9)), 2)
    product = FoldedProduct(bands, to_model_bands(bands, bands), normaliser)
    features = torch.empty(7, 9, 6)
    measured = product(stored, features)
    assert np.argwhere(~measured).tolist() == [[0, 0], [1, 1]]
    assert not features[~measured].any()
    expected = normaliser(bands.good_values(bands.physical(stored)))[measured]
    assert np.allclose(features[measured], np.column_stack([expected, np.ones(61)]), atol=1e-4)


def test_black_negative_and_infinite_pixels_give_finite_features():
    stored = np.array([[[1, -1, 0], [-5, -5, -5], [np.inf, 1, 1], [1e-30] * 3]], np.float32)
    bands = Bands(3, "float32")
    product = FoldedProduct(
        bands, to_model_bands(bands, bands), Normaliser(True, LinearMap.of(np.eye(3)))
    )
    features = torch.empty(1, 4, 4)
    assert product(stored, features).tolist() == [[True, True, False, True]]
    assert features.isfinite().all()


def sensor(centres, **facts):
    return Bands(len(centres), "float32", tuple(map(float, centres)), **facts)


MODEL = sensor(np.linspace(400, 1000, 61))


@pytest.mark.parametrize(
    "scene",
    [
        sensor(np.linspace(1000, 400, 61)),
        sensor(np.linspace(403, 1003, 61)),
        sensor(np.linspace(390, 1030, 273)),
        sensor(np.linspace(405, 995, 30)),
        sensor(np.linspace(400, 1000, 61), bad=(7, 30)),
    ],
    ids=["reversed", "shifted", "finer", "binned", "bad bands"],
)
def test_other_bands_are_resampled_to_the_models(scene):
    def spectrum(bands):
        return 2 + np.sin(np.array(bands.wavelengths_nm)[bands.good] / 90)

    check_overlap(scene, MODEL, "flight", "model")
    assert np.allclose(to_model_bands(scene, MODEL)(spectrum(scene)), spectrum(MODEL), rtol=0.025)


def test_too_little_overlap_is_refused_naming_both_ranges():
    with pytest.raises(InputError, match=r"600 to 1200 nm.*400 to 1000 nm"):
        check_overlap(sensor(np.linspace(600, 1200, 61)), MODEL, "flight", "model")
