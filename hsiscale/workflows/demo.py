"""`demo`: a real scene through the whole system, on Ray."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hsiscale.analysis.pictures import draw_panels, paint
from hsiscale.engines import Placement, start_engine
from hsiscale.errors import InputError
from hsiscale.location import Location, PathLike
from hsiscale.progress import log
from hsiscale.store.cube import Cube
from hsiscale.store.model import read_card
from hsiscale.store.result import Result
from hsiscale.workflows import demo_scene
from hsiscale.workflows.ingest import ingest
from hsiscale.workflows.report import write_report
from hsiscale.workflows.segment import segment
from hsiscale.workflows.train import train

_MARKER = "README.txt"
_MARKER_TEXT = f"Made by `hsiscale demo`, which replaces it when run again.\n{demo_scene.CREDIT}\n"


@dataclass(frozen=True)
class DemoOutcome:
    result: str
    picture: str
    report: str
    validation: dict[str, Any]


def demo(
    folder: PathLike = "hsiscale-demo",
    *,
    engine: str = "ray",
    workers: int | None = None,
    device: str = "auto",
    overwrite: bool = False,
) -> DemoOutcome:
    """Ingest Indian Pines, train on it, map it and report on it, all in `folder`.

    An earlier demo there is replaced with or without `overwrite`, and other files never are.
    """
    out, placement = Location.of(folder), Placement(engine, workers, device)
    _claim(out)
    log.info("%s", demo_scene.CREDIT)
    cube, model, result = out / "cube.zarr", out / "model", out / "result.zarr"
    each: dict[str, Any] = {**vars(placement), "overwrite": True}
    # The three steps find this engine's Ray running, so it starts only once.
    with start_engine(placement):
        log.info("\n1/3 Ingest")
        ingest(demo_scene.NAME, cube, **each)
        log.info("\n2/3 Train")
        train(cube, model, **each)
        log.info("\n3/3 Segment")
        segment(cube, model, result, **each)
    with (out / "map.png").written_locally() as path:
        _draw(Cube.open(cube), Result.open(result), path)
    page = out / "report.html"
    write_report(result, page, None, "Indian Pines", credit=demo_scene.CREDIT)
    validation = read_card(model)["training"]["validation"]
    return DemoOutcome(str(result), str(out / "map.png"), str(page), validation)


def _claim(out: Location) -> None:
    marker = out / _MARKER
    ours = marker.is_file() and bytes(marker.read()) == _MARKER_TEXT.encode()
    if out.is_file() or (out.children() and not ours):
        raise InputError(f"{out} holds files that the demo didn't write. Name a new folder.")
    marker.write(_MARKER_TEXT.encode())


def _draw(cube: Cube, result: Result, path: Path) -> None:
    whole, classes = cube.grid.window, result.classes
    panels = {
        "Image": result.preview.read(result.preview.window),
        "Ground truth": paint(classes.indices(cube.read_labels(whole)), classes),
        "Map": paint(classes.indices(result.read_crop(whole)), classes),
    }
    draw_panels(panels, classes, demo_scene.CREDIT, path)
