"""The two halves of training: the patch work, which runs can share, and fitting one model."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor

from hsiscale.analysis.metrics import scores
from hsiscale.engines.base import Engine
from hsiscale.errors import HsiscaleError
from hsiscale.features.per_pixel import Normaliser
from hsiscale.inference.alignment import Reference
from hsiscale.inference.model import Model, through_front
from hsiscale.location import Location
from hsiscale.models import build_network
from hsiscale.progress import Progress, log
from hsiscale.store.workspace import FolderJournal
from hsiscale.training.brightness import choose_softening
from hsiscale.training.crops import Disturbances
from hsiscale.training.holdout import Role
from hsiscale.training.loop import TrainingRun, new_network
from hsiscale.training.normalising import (
    disturbances,
    fit_normaliser,
    fit_projection,
    to_standardised_bands,
    weighted_by_relevance,
)
from hsiscale.training.patches import PatchSet
from hsiscale.training.recipes import Recipe
from hsiscale.training.references import fit_familiarity, fit_reference, with_mask
from hsiscale.training.schedule_table import SCHEDULES
from hsiscale.training.teacher import SCARCE_LABELS
from hsiscale.workflows.labelled_sample import LabelledSample, gather_statistics
from hsiscale.workflows.normalised_ground import NormalisedGround
from hsiscale.workflows.patching import extract_patches
from hsiscale.workflows.teaching import fit_teachers
from hsiscale.workflows.training_ground import TrainingGround

# With fewer held-out pixels than this, a class's accuracy says little.
FEWEST_JUDGED_PIXELS = 10
_SECONDS_BETWEEN_LOOKS = 0.5


@dataclass(frozen=True, eq=False)
class Prepared:
    """All that depends on the cubes and the recipe's features, and not on the seed or schedule.

    `flights` holds a sample of each whole cube, on the model's bands.
    """

    ground: TrainingGround
    shape: dict[str, Any]
    normaliser: Normaliser
    projection: Tensor | None
    disturbances: Disturbances
    sample: LabelledSample
    flights: list[np.ndarray]
    reference: Reference
    patches: PatchSet


def prepare(engine: Engine, ground: TrainingGround, recipe: Recipe, folder: Location) -> Prepared:
    statistics, sample = gather_statistics(engine, ground, recipe)
    measured = np.isin(np.arange(len(ground.classes)), sample.labels)
    if not measured.all():
        lost = [each.name for each, kept in zip(ground.classes, measured, strict=True) if not kept]
        ground = ground.keeping(measured)
        log.info("Left out, because all their labels lie on no data: %s", ", ".join(lost))
        sample = replace(sample, labels=(measured.cumsum() - 1)[sample.labels].astype(np.int16))
    if not (sample.roles == Role.TRAIN).any() and ground.holdout and ground.holdout.held:
        return prepare(engine, replace(ground, holdout=None), recipe, folder)
    training = sample.where(sample.roles == Role.TRAIN)
    if recipe.spectra == "noise-adjusted":
        relative = training.relative(ground)
        if softening := choose_softening(relative, training.labels, training.points):
            statistics, _ = gather_statistics(engine, ground, recipe, softening)
        normaliser = fit_normaliser(recipe, statistics, softening)
        normaliser = weighted_by_relevance(normaliser, relative, training.labels)
    else:
        normaliser = fit_normaliser(recipe, statistics, softening=0)
    projection = fit_projection(recipe, normaliser, statistics, training.spectra, training.labels)
    shape = recipe.network_shape(len(normaliser.basis.offset), len(ground.classes))
    network = new_network(recipe, shape, projection)
    schedule = SCHEDULES[recipe.schedule]
    source, teachers = NormalisedGround(ground, normaliser, schedule.margin), None
    if schedule.takes_hints(recipe) and ground.pixels.sum() <= SCARCE_LABELS:
        to_bands = to_standardised_bands(normaliser, statistics)
        teachers = fit_teachers(engine, source, sample, to_bands)
    patches = extract_patches(engine, source, network, teachers, folder)
    flights = [member.flight_sample() for member in ground.cubes]
    centres = np.array(ground.bands.wavelengths_nm or range(ground.bands.count))[ground.bands.good]
    return Prepared(
        ground=ground,
        shape=shape,
        normaliser=normaliser,
        projection=projection,
        disturbances=disturbances(normaliser, statistics, centres),
        sample=sample,
        flights=flights,
        reference=fit_reference(flights, sample.relative(ground), centres),
        patches=patches,
    )


def training_run(
    prepared: Prepared, recipe: Recipe, seed: int, device: str, folder: Location
) -> TrainingRun:
    return TrainingRun(
        recipe,
        prepared.shape,
        prepared.projection,
        prepared.patches,
        prepared.disturbances,
        seed,
        device,
        FolderJournal(folder),
    )


def fit_model(
    engine: Engine, prepared: Prepared, recipe: Recipe, seed: int, folder: Location
) -> tuple[Model, list[dict[str, Any]]]:
    """Train from the checkpoint in `folder`, if there is one. Returns the model and its history."""
    journal = FolderJournal(folder)
    run = training_run(prepared, recipe, seed, engine.device, folder)
    with _showing_progress(journal, run):
        engine.run_training(run)
    return finished_model(prepared, run)


def finished_model(prepared: Prepared, run: TrainingRun) -> tuple[Model, list[dict[str, Any]]]:
    checkpoint = run.journal.load()
    if checkpoint is None or not checkpoint.notes["state"]["finished"]:
        raise HsiscaleError(
            "Training left no finished checkpoint. If the workers are on other machines, give "
            "--model a path that they share, such as s3://."
        )
    weights, notes, ground = checkpoint.tensors["weights"], checkpoint.notes, prepared.ground
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise HsiscaleError("Training diverged. Try again with a lower --set learning_rate.")
    network = build_network(run.recipe.network, run.shape).eval()
    network.load_state_dict(weights)
    to_features, sample = through_front(prepared.normaliser, network), prepared.sample
    held_out = sample.roles != Role.TRAIN
    spectra = sample.relative(ground) if to_features.by_brightness else sample.spectra
    familiarity = fit_familiarity(to_features, spectra.astype(float), sample.labels, held_out)
    distances = [
        familiarity.distance(with_mask(to_features(flight, member.level)))
        for flight, member in zip(prepared.flights, ground.cubes, strict=True)
    ]
    validation = notes["state"]["validation"]
    learned_from = np.isin(sample.roles, SCHEDULES[run.recipe.schedule].final_roles)
    training = {
        "recipe": run.recipe.name,
        "settings": dict(run.recipe.settings),
        "seed": run.seed,
        "cubes": [
            {
                "source": member.cube.source,
                "grid": member.cube.grid.to_json(),
                "survey": member.survey_checksum,
            }
            for member in ground.cubes
        ],
        "pixels": prepared.patches.counts.sum(axis=(0, 1)).tolist(),
        "validation": validation and _judged(validation["confusion"], ground),
        "unfamiliar_share": max(
            float((each > familiarity.limit).sum() / max(len(each), 1)) for each in distances
        ),
        "length": notes["state"]["done"],
        "device": run.device,
        **{
            key: notes[key] for key in ("seconds", "waited_seconds", "peak_memory_bytes", "workers")
        },
    }
    model = Model(
        network=network,
        network_name=run.recipe.network,
        shape=run.shape,
        bands=ground.bands,
        classes=ground.classes,
        resolution_m=ground.resolution_m,
        normaliser=prepared.normaliser,
        reference=prepared.reference,
        familiarity=familiarity,
        temperature=validation["temperature"] if validation else 1.0,
        trained_points=sample.points[learned_from],
        training=training,
    )
    return model, notes["history"]


def _judged(confusion: list[list[int]], ground: TrainingGround) -> dict[str, Any]:
    holdout = ground.holdout
    split = "the cubes' validation split"
    if holdout is not None:
        split = (
            f"held-out blocks of {holdout.side} pixels, {holdout.gap} or more from training ground"
        )
    rows = zip(ground.classes, confusion, strict=True)
    unjudged = [each.name for each, row in rows if sum(row) < FEWEST_JUDGED_PIXELS]
    return {**scores(np.array(confusion), ground.classes), "split": split, "unjudged": unjudged}


@contextlib.contextmanager
def _showing_progress(journal: FolderJournal, run: TrainingRun) -> Iterator[None]:
    """The loop may be on another machine, so its progress is read from its journal."""
    schedule = SCHEDULES[run.recipe.schedule]
    if (checkpoint := journal.load()) is not None:
        log.info("Resuming after %d %s", checkpoint.notes["state"]["done"], schedule.unit)
    ended = threading.Event()

    def look() -> None:
        if facts := journal.progress():
            progress.show(facts["done"], f"loss {facts['loss']:.3f}")

    def watch() -> None:
        while not ended.wait(_SECONDS_BETWEEN_LOOKS):
            look()

    length = schedule.planned_length(run.recipe, run.patches)
    with Progress("Training", length, schedule.unit) as progress:
        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            ended.set()
            watcher.join()
        look()
