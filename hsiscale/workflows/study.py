"""`study`: the paper's comparison of recipes, on any labelled cubes."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from hsiscale.analysis.pictures import paint
from hsiscale.analysis.study_page import Region, study_page
from hsiscale.analysis.study_results import OURS, RunRecord, as_png, region_file, results_csv
from hsiscale.analysis.study_tables import StudyRow, StudyTables
from hsiscale.engines import Placement, start_engine
from hsiscale.engines.base import Engine
from hsiscale.engines.local import LocalEngine
from hsiscale.engines.own_process import in_own_process
from hsiscale.errors import HsiscaleError, InputError
from hsiscale.features.true_color import TrueColor
from hsiscale.location import Location, PathLike, one_or_many
from hsiscale.progress import log
from hsiscale.store.chunks import checksum
from hsiscale.store.publication import Draft, Publication
from hsiscale.store.receipts import Receipt, once
from hsiscale.store.stamp import fingerprint, require_stamp, write_folder_root
from hsiscale.training.recipes import RECIPES, Recipe, parse_settings
from hsiscale.training.schedule_table import SCHEDULES
from hsiscale.workflows.fitting import Prepared, prepare
from hsiscale.workflows.labelled_sample import gather_statistics
from hsiscale.workflows.labelling import LabelRequest
from hsiscale.workflows.strips import file_versions
from hsiscale.workflows.study_ground import StudyGround
from hsiscale.workflows.study_plan import SWEPT, Names, Row, plan_rows
from hsiscale.workflows.study_run import BaselineRun, NetworkRun, Run
from hsiscale.workflows.train import open_cubes
from hsiscale.workflows.training_ground import TrainingGround

RESULTS, PAGE = "results.csv", "study.html"


def study(
    cubes: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    recipes: Names = None,
    repeats: int = 3,
    sweep: Names = None,
    settings: Mapping[str, Any] | Iterable[str] | None = None,
    test_labels: PathLike | None = None,
    class_field: str | None = None,
    classes: PathLike | None = None,
    unlabelled: str | float | None = None,
    layer: str | None = None,
    label_variable: str | None = None,
    any_resolution: bool = False,
    engine: str = "auto",
    workers: int | None = None,
    device: str = "auto",
    overwrite: bool = False,
) -> str:
    """Train and test recipes side by side. Returns the folder that holds the tables."""
    placement, target = Placement(engine, workers, device), Location.of(out)
    named = one_or_many(cubes)
    if not named:
        raise InputError("No cube was given to study. Name at least one.")
    given = [Location.of(each) for each in named]
    opened = open_cubes(given)
    request = LabelRequest(test_labels, class_field, classes, unlabelled, layer, label_variable)
    if test_labels is None and any(each is not None for each in vars(request).values()):
        raise InputError("Options about labels were given with no labels. Add --test-labels.")
    labels = request.open(next((cube.labels.classes for cube in opened if cube.labels), None))
    label_files = labels.files if labels else ()
    inputs = [*given, *label_files]
    with Publication(target, "study", inputs=inputs, overwrite=overwrite) as publication:
        ground = StudyGround.survey(opened, labels, any_resolution)
        bands = len(ground.training.bands.good)
        rows = plan_rows(recipes, sweep, repeats, parse_settings(settings), bands)
        plan = fingerprint(rows)
        # The draft is named by the ground alone, so its finished runs outlast a change of plan.
        made_from = [cube.fingerprint for cube in opened], file_versions(label_files), request
        with start_engine(placement) as running:
            # Bad input discards a draft, so even the device is checked before one is taken up.
            log.info("Testing on %s. Device: %s", ground.description, running.device)
            draft = publication.begin(fingerprint("study", made_from))
            if draft is None:
                if require_stamp(target, "study").root["plan"] != plan:
                    raise InputError(f"{target} holds another study. Replace it with --overwrite.")
                return str(target)
            runs = _prepared_runs(running, ground, rows, draft)
            _finish_runs(running, runs, draft.folder / "receipts")
        _write_tables(draft.store, ground, rows, runs)
        write_folder_root(draft.store, "study", draft.fingerprint, plan=plan)
        publication.publish()
    return str(target)


def _prepared_runs(engine: Engine, ground: StudyGround, rows: list[Row], draft: Draft) -> list[Run]:
    """Every row's first seed comes before any second one."""
    recipes = {row.label: row.recipe for row in rows if row.recipe}
    prepared = _shared_patches(engine, ground.training, recipes, draft.folder / "patches")
    if len(recipes) < len(rows):
        _, sample = gather_statistics(engine, ground.training, RECIPES[SWEPT])
        # This refuses ground where fewer than two classes have any data.
        ground.training.keeping(np.isin(np.arange(len(ground.training.classes)), sample.labels))
    common = ground, draft.store / "runs", draft.folder / "checkpoints", engine.device
    return [
        NetworkRun(row, seed, *common, prepared[row.label])
        if row.recipe
        else BaselineRun(row, seed, *common, sample)
        for seed in range(max(row.repeats for row in rows))
        for row in rows
        if seed < row.repeats
    ]


def _shared_patches(
    engine: Engine, ground: TrainingGround, recipes: dict[str, Recipe], folder: Location
) -> dict[str, Prepared]:
    """One patch store serves all recipes with the same spectra and Gabor maps, or with no maps."""
    stores: dict[tuple[Any, ...], Prepared] = {}
    prepared = {}
    for label, recipe in sorted(recipes.items(), key=lambda each: each[1].projection is None):
        schedule = SCHEDULES[recipe.schedule]
        spectra = recipe.spectra, schedule.margin, schedule.takes_hints(recipe)
        key = spectra, recipe.projection, recipe.projection and recipe["components"]
        if recipe.projection is None:
            key = next((each for each in stores if each[0] == spectra), key)
        if key not in stores:
            stores[key] = prepare(engine, ground, recipe, folder / fingerprint(key))
        shared = stores[key]
        prepared[label] = replace(
            shared,
            shape=recipe.network_shape(shared.shape["inputs"], shared.shape["classes"]),
            projection=shared.projection if recipe.projection else None,
        )
    return prepared


def _finish_runs(engine: Engine, runs: list[Run], receipts: Location) -> None:
    outcomes: Iterable[tuple[str, bool]]
    if isinstance(engine, LocalEngine):
        # Runs side by side would disturb each other's times, and share the one GPU.
        outcomes = map(_FinishRun(receipts, engine.workers, log.level), runs)
    else:
        outcomes = engine.map(
            _FinishRun(receipts, 1, logging.WARNING), runs, on_device=True, long=True
        )
    for done, (name, reused) in enumerate(outcomes, start=1):
        log.info("Run %d of %d, %s: %s", done, len(runs), name, "kept" if reused else "done")


@dataclass(frozen=True)
class _FinishRun:
    receipts: Location
    threads: int
    log_level: int

    def __call__(self, run: Run) -> tuple[str, bool]:
        def work() -> Receipt:
            try:
                in_own_process(partial(run, self.threads), self.log_level)
            except HsiscaleError as error:  # as bad input, it would discard the finished runs
                raise HsiscaleError(f"The run {run.name} failed. {error}") from None
            files = dict(run.folder.walk())
            return Receipt(
                {k: (v.size, checksum((run.folder / k).read())) for k, v in files.items()}
            )

        receipt = once(self.receipts / run.fingerprint, run.folder, work)
        (run.scratch / run.fingerprint).delete()
        return run.name, receipt.reused


def _write_tables(store: Location, ground: StudyGround, rows: list[Row], runs: list[Run]) -> None:
    folders = {row.label: [run.folder for run in runs if run.row is row] for row in rows}
    table = [
        StudyRow(
            [RunRecord.read(folder) for folder in folders[row.label]],
            dict(RECIPES[row.name].settings) if row.recipe else None,
            row.compared,
            row.swept,
        )
        for row in rows
    ]
    shown = {row.label: folders[row.label][0] for row in rows}
    regions = [_region(ground, number, shown) for number in range(len(ground.regions))]
    names = [cube.location.name for cube in ground.cubes]
    tables = StudyTables(table, ground.classes, ground.is_published_test)
    records = [record for row in table for record in row.records]
    spreadsheet = results_csv(records, ground.classes, tables.protocols)
    (store / RESULTS).write(spreadsheet.encode())
    (store / PAGE).write(study_page(tables, regions, names, ground.description).encode())
    for stale in set(runs[0].store.children()) - {run.folder for run in runs}:
        stale.delete()
    log.info("%s", tables.accuracy([OURS]).text())


def _region(ground: StudyGround, number: int, runs: dict[str, Location]) -> Region:
    place = ground.regions[number]
    cube, window = ground.cubes[place[0]], place[1]
    stored = cube.reflectance.read(window)
    measured = cube.bands.measured(cube.bands.good_values(stored))
    image = TrueColor.fit(cube.bands, cube.read_survey().spectra)(stored) * measured[..., None]
    return Region(
        f"{cube.location.name}, rows {window.row}–{window.bottom - 1}, "
        f"columns {window.col}–{window.right - 1}",
        {
            "image": as_png(image),
            "test labels": as_png(paint(ground.read_test(place)[1], ground.classes)),
            **{label: bytes(region_file(run, number).read()) for label, run in runs.items()},
        },
    )
