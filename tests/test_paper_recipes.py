"""The paper's variants, its schedule and the transformer."""

import json
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import hsiscale
from hsiscale.features.lsp import LocalSimilarityProjection
from hsiscale.location import Location
from hsiscale.models import build_network
from hsiscale.store.model import read_model, write_model
from hsiscale.training import schedules
from hsiscale.training.holdout import Role
from hsiscale.training.patches import UNLABELLED, PatchSet
from hsiscale.training.recipes import RECIPES
from hsiscale.training.schedule_table import SCHEDULES
from hsiscale.training.team import Team
from hsiscale.training.validation import Validation
from tests.farm import assert_same_map, crop, save_envi, save_npy

VARIANTS = ["pca-fusion", "lsp-fusion", "spatial-pca", "spatial-lsp", "spectral"]


def parameters(name, **settings):
    recipe = RECIPES[name].with_settings(settings)
    with torch.device("meta"):
        return build_network(recipe.network, recipe.network_shape(200, 30)).parameter_count


@pytest.mark.parametrize(
    ("name", "published"),
    [*zip(VARIANTS, [271_100, 271_100, 182_500, 182_500], strict=False), ("hsi-transunet", 41.4e6)],
)
def test_sizes_are_within_one_percent_of_the_published_ones(name, published):
    assert parameters(name) == pytest.approx(published, rel=0.01)
    if name in VARIANTS:
        assert parameters(name, components=20) - parameters(name) == 17 * 1250


def test_info_counts_the_parameters_of_a_model_with_the_papers_bands_and_classes(tmp_path, cli):
    values = np.random.default_rng(0).integers(100, 999, (30, 30, 200), np.int16)
    source = save_envi(tmp_path / "a.hdr", values, centres=np.linspace(400, 1000, 200))
    labels = save_npy(tmp_path / "l.npy", np.indices((30, 30), np.uint8)[0] + 1)
    cube = hsiscale.ingest(source, tmp_path / "c", labels=labels)
    options = ["--recipe", "lsp-fusion", "--set", "epochs=1", "--set", "components=4"]
    assert cli("train", cube, "--model", tmp_path / "m", *options).status == 0
    facts = json.loads(cli("info", tmp_path / "m", "--json").out)
    assert facts["parameters"] == parameters("pca-fusion") + 1250


def test_an_lsp_recipe_keeps_the_projection_that_was_fitted(farm, tmp_path, monkeypatch):
    fitted, fit = [], LocalSimilarityProjection.fit
    monkeypatch.setattr(
        LocalSimilarityProjection, "fit", lambda *given: fitted.append(fit(*given)) or fitted[-1]
    )
    folder = hsiscale.train(farm.cube, tmp_path / "m", recipe="spatial-lsp", settings={"epochs": 1})
    projection = read_model(Location.of(folder)).network.projection.numpy()
    unit = projection / np.linalg.norm(projection, axis=0)
    assert np.allclose(unit, fitted[0].components_.T, atol=1e-5)


def schedule_of(name, patches=70, **settings):
    counts = np.zeros((patches, len(Role), 2), np.int64)
    counts[:, [Role.TRAIN, Role.VALIDATION]] = 1
    recipe = RECIPES[name].with_settings(settings)
    return SCHEDULES[recipe.schedule](recipe, PatchSet(counts, None), None, 0, Team("cpu"))


def follow(schedule, loss_at, monkeypatch):
    """Each epoch's rate, and the epoch whose weights are kept, for scripted validation losses."""
    network, rates = torch.nn.Linear(1, 1).requires_grad_(False), []
    monkeypatch.setattr(
        schedules, "validate", lambda *_, **__: Validation(loss_at(len(rates)), [[1]], 1.0)
    )
    while not schedule.state["finished"]:
        rates.append(next(schedule.next_round())[0])
        network.bias.fill_(len(rates))
        schedule.end_round(network)
    return rates, int(network.bias)


@pytest.mark.parametrize("name", VARIANTS)
def test_a_plateau_slows_every_ten_epochs_and_stops_after_fifty(name, monkeypatch):
    schedule = schedule_of(name)
    assert type(schedule.optimiser(torch.nn.Linear(1, 1))) is torch.optim.Adam
    rates, kept = follow(schedule, lambda epoch: abs(epoch - 7), monkeypatch)
    assert rates == pytest.approx([1e-3] * 7 + [1e-3 * 0.8 ** (n // 10) for n in range(50)])
    assert kept == 7


def test_the_rate_stops_at_its_floor_and_training_at_300_epochs(monkeypatch):
    schedule = schedule_of("pca-fusion", learning_rate=1e-5)
    rates, kept = follow(schedule, lambda epoch: -(epoch // 45), monkeypatch)
    assert (len(rates), min(rates), kept) == (300, 1e-6, 270)


def test_an_epoch_is_every_patch_once_in_batches_of_32(monkeypatch):
    schedule = schedule_of("pca-fusion")
    monkeypatch.setattr(schedule, "_draw", lambda numbers: SimpleNamespace(numbers=numbers))
    batches = [draw().numbers for _, draw in schedule.next_round()]
    assert [len(each) for each in batches] == [32, 32, 6]
    assert sorted(np.concatenate(batches)) == list(range(70))


def test_the_transformers_rate_decays_to_the_last_epoch(monkeypatch):
    rates, kept = follow(schedule_of("hsi-transunet"), lambda epoch: abs(epoch - 7), monkeypatch)
    assert rates == pytest.approx([0.01 * (1 - done / 200) ** 0.9 for done in range(200)])
    assert kept == 7


def test_the_transformers_loss_is_cross_entropy_and_log_cosh_dice_on_labelled_pixels():
    loss = schedule_of("hsi-transunet").loss
    logits = torch.tensor([[[[0.0, 0.0, 50.0]], [[0.0, 0.0, -9.0]]]], requires_grad=True)
    total, weight = loss(logits, torch.tensor([[[0, 1, UNLABELLED]]]))
    expected = (math.log(2) + math.log(math.cosh(1 / 3))) / 2
    assert (total / weight).item() == pytest.approx(expected, rel=1e-4)
    total, weight = loss(logits, torch.full((1, 1, 3), UNLABELLED))
    assert (total.item(), weight) == (0, 0)
    assert not torch.autograd.grad(total, logits)[0].any()


def test_the_transformer_maps_fixed_windows_whatever_the_tile(farm, tmp_path):
    values, truth = farm.values[:100, :110], farm.truth[:100, :110].copy()
    truth[96:] = truth[:, 96:] = 0
    source = save_envi(tmp_path / "a.hdr", values)
    cube = hsiscale.ingest(source, tmp_path / "c", labels=save_npy(tmp_path / "l.npy", truth))
    settings = {"epochs": 1, "depth": 1}
    trained = hsiscale.train(cube, tmp_path / "m", recipe="hsi-transunet", settings=settings)
    model, window = read_model(Location.of(trained)), torch.zeros(1, 96, 96, 25)
    window[0, :, :14, :-1] = torch.from_numpy(model.normaliser(values[:96, 96:]))
    window[0, :, :14, -1] = 1
    # After one step, the batch norms' first statistics would give every pixel one class.
    torch.optim.swa_utils.update_bn([window], model.network)
    write_model(Location.of(tmp_path / "varied"), model, [], "test")
    with torch.no_grad():
        expected = model.classes.ids[model.network(window)[0, :, :, :14].argmax(0)]
    assert len(np.unique(expected)) > 1
    whole, tiled = (
        hsiscale.segment(cube, tmp_path / "varied", tmp_path / f"r{tile}", tile=tile)
        for tile in (384, 96)
    )
    assert_same_map(whole, tiled)
    assert (crop(whole)[:96, 96:] == expected).mean() > 0.999
