"""`train`: from labelled cubes to a model."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hsiscale.classes import ClassTable
from hsiscale.engines import Placement, start_engine
from hsiscale.errors import InputError
from hsiscale.location import Location, PathLike, one_or_many
from hsiscale.store.cube import Cube
from hsiscale.store.model import read_card, write_model
from hsiscale.store.publication import Publication
from hsiscale.store.stamp import fingerprint, require_stores
from hsiscale.training.recipes import (
    RECIPES,
    Recipe,
    named_recipe,
    parse_settings,
    recipe_from_yaml,
)
from hsiscale.workflows import demo_scene
from hsiscale.workflows.fitting import fit_model, prepare
from hsiscale.workflows.ingest import ingest
from hsiscale.workflows.training_ground import TrainingGround
from hsiscale.workflows.training_report import tell_outcome

MAX_SEED = 2**32 - 1


def train(
    cubes: PathLike | Sequence[PathLike],
    model: PathLike,
    *,
    recipe: PathLike = "default",
    settings: Mapping[str, Any] | Iterable[str] | None = None,
    seed: int = 0,
    classes: PathLike | None = None,
    any_resolution: bool = False,
    engine: str = "auto",
    workers: int | None = None,
    device: str = "auto",
    overwrite: bool = False,
) -> str:
    """Train a model on cubes, or folders of them. Returns its path."""
    placement, out = Placement(engine, workers, device), Location.of(model)
    if not 0 <= seed <= MAX_SEED:
        raise InputError(f"--seed is {seed}. Give a whole number from 0 to {MAX_SEED}.")
    chosen, recipe_files = _open_recipe(recipe)
    chosen = chosen.with_settings(parse_settings(settings))
    class_files = [] if classes is None else [Location.of(classes)]
    known = _known_classes(class_files[0]) if class_files else None
    named = one_or_many(cubes)
    given = [Location.of(each) for each in named if each != demo_scene.NAME]
    opened = open_cubes(given)
    if not named:
        raise InputError("No cube was given to train on. Name at least one.")
    # The model that lends its classes may be the one to replace: it is read before that.
    inputs = [*given, *recipe_files, *(each for each in class_files if each != out)]
    with Publication(out, "model", inputs=inputs, overwrite=overwrite) as publication:
        with_demo = len(given) < len(named)
        made_from = [cube.fingerprint for cube in opened], with_demo, known and known.to_json()
        draft = publication.begin(fingerprint("train", made_from, vars(chosen), seed))
        if draft is None:
            return str(out)
        if with_demo:
            cube = ingest(
                demo_scene.NAME, draft.folder / "demo.zarr", engine="local", overwrite=True
            )
            opened += open_cubes([Location(cube)])
        ground = TrainingGround.survey(opened, known, any_resolution)
        with start_engine(placement) as running:
            prepared = prepare(running, ground, chosen, draft.folder / "patches")
            trained, history = fit_model(running, prepared, chosen, seed, draft.folder)
        write_model(draft.store, trained, history, draft.fingerprint)
        publication.publish()
    tell_outcome(trained)
    return str(out)


def open_cubes(locations: Sequence[Location]) -> list[Cube]:
    """Each cube once, however often and through whichever folders it is named."""
    stores = [store for location in locations for store in require_stores(location, "cube")]
    return [Cube.open(store) for store in {each.resolved(): each for each in stores}.values()]


def _open_recipe(recipe: PathLike) -> tuple[Recipe, list[Location]]:
    if recipe in RECIPES:
        return named_recipe(str(recipe)), []
    file = Location.of(recipe)
    if file.is_file():
        return recipe_from_yaml(bytes(file.read()), str(file)), [file]
    if file.suffix:
        raise InputError(f"The recipe file {file} does not exist. Check the path.")
    return named_recipe(str(recipe)), []


def _known_classes(location: Location) -> ClassTable:
    if location.is_folder():
        return ClassTable.from_json(read_card(location)["classes"])
    from hsiscale.formats.tables import read_classes

    return read_classes(location)
