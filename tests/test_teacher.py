from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import hsiscale
from hsiscale.engines.local import LocalEngine
from hsiscale.location import Location
from hsiscale.store.cube import Cube
from hsiscale.training.holdout import Role
from hsiscale.training.kernel_ridge import Kernel, balanced_few, fit_ridge, unseen_scores
from hsiscale.training.patches import UNLABELLED
from hsiscale.training.recipes import RECIPES
from hsiscale.training.teacher import Pixels, Teacher
from hsiscale.workflows.fitting import prepare
from hsiscale.workflows.normalised_ground import NormalisedGround
from hsiscale.workflows.teaching import fit_teachers
from hsiscale.workflows.training_ground import TrainingGround
from tests.farm import crop, save_envi, save_npy, scene


@given(st.integers(0, 1000), st.booleans())
def test_the_closed_form_equals_fitting_again_without_each_group(seed, smooth):
    random = np.random.default_rng(seed)
    rows, labels = torch.from_numpy(random.normal(size=(30, 4))).float(), np.arange(30) % 3
    points = random.integers(0, (2, 16, 16), (30, 3))
    likeness = Kernel.around(rows, smooth=smooth)(rows)
    keys = np.column_stack([labels, points // (1, 8, 8)])
    others = np.flatnonzero((keys != keys[0]).any(axis=1))
    expected = likeness[0, others] @ fit_ridge(likeness[others][:, others], labels[others], 3)
    assert np.allclose(unseen_scores(likeness, labels, points)[0], expected, atol=2e-3)


@given(st.lists(st.integers(1, 60), min_size=1, max_size=6), st.integers(6, 200))
def test_only_the_largest_classes_lose_labels(sizes, most):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    kept = np.bincount(labels[balanced_few(labels, most)], minlength=len(sizes))
    assert kept.sum() == min(most, sum(sizes))
    assert ((kept == sizes) | (kept >= kept.max() - 1)).all()


@pytest.mark.parametrize(("field", "noise", "least"), [(16, 0.6, 0.9), (1, 0.25, 0.97)])
def test_the_teacher_pools_fields_and_leaves_single_pixels_alone(field, noise, least):
    """Alone, under 80% of the noisier pixels can be told."""
    random = np.random.default_rng(0)
    truth = random.integers(0, 3, (64 // field,) * 2).repeat(field, 0).repeat(field, 1)
    spectra = np.eye(8)[truth] + random.normal(0, noise, (64, 64, 8))
    image = torch.from_numpy(np.dstack([0.5 * spectra, np.ones((64, 64))])).float()
    pixels, known = Pixels.of(image, (0, 0, 0)), random.permutation(truth.size)[:90]
    teacher = Teacher.fit(pixels[known], truth.flat[known], pixels[::4], 3, torch.eye(8))
    assert (teacher.logits(pixels).argmax(1).numpy() == truth.ravel()).mean() > least


@pytest.fixture(scope="module")
def sparse(tmp_path_factory):
    folder, (values, truth) = tmp_path_factory.mktemp("sparse"), scene(90, 90, field=(1, 1))
    values[:20, :20] = 0
    labels = np.where(np.random.default_rng(0).random(truth.shape) < 0.02, truth, 0)
    source = save_envi(folder / "s.hdr", values)
    cube = hsiscale.ingest(source, folder / "s.zarr", labels=save_npy(folder / "s.npy", labels))
    ground = TrainingGround.survey([Cube.open(Location.of(cube))], None, False)
    prepared = prepare(LocalEngine(1, "cpu"), ground, RECIPES["default"], Location.of(folder / "p"))
    return cube, truth, prepared


def test_hints_lie_on_unlabelled_ground_and_at_first_on_none_that_is_held_out(sparse):
    patch = sparse[2].patches.load(0)
    free = patch.labels == UNLABELLED
    assert np.array_equal(patch.hints[0] >= 0, free & (patch.roles == Role.TRAIN))
    assert np.array_equal(patch.hints[1] >= 0, free & (patch.spectra[..., -1] == 1))


def test_held_out_labels_reach_only_the_last_teacher(sparse):
    prepared = sparse[2]
    source, sample = NormalisedGround(prepared.ground, prepared.normaliser, 32), prepared.sample
    wrong = np.where(sample.roles == Role.TRAIN, sample.labels, (sample.labels + 1) % 4)
    axes = np.eye(prepared.shape["inputs"], dtype=np.float32)
    one, other = (
        fit_teachers(LocalEngine(1, "cpu"), source, each, axes).hints(
            source.patch(0), source.corner(0), seed=0
        )
        for each in (sample, replace(sample, labels=wrong))
    )
    assert np.array_equal(one[0], other[0])
    assert not np.array_equal(one[1], other[1])


def test_objects_of_one_pixel_are_mapped_from_a_few_labels(sparse, tmp_path):
    cube, truth, _ = sparse
    model = hsiscale.train(cube, tmp_path / "m", settings={"steps": 200})
    mapped = crop(hsiscale.segment(cube, model, tmp_path / "r"))
    assert (mapped == truth)[20:].mean() > 0.99
