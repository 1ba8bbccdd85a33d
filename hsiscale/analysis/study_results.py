"""What a study records of each run, and the scores and the spreadsheet that follow from it."""

import io
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from hsiscale.analysis.metrics import scores
from hsiscale.analysis.spreadsheet import write_csv
from hsiscale.classes import ClassTable, CropClass
from hsiscale.location import Location

FIGURES = ("kappa", "oa", "aa")
_RECORD = "run.json"
_COSTS = (
    *("parameters", "peak_memory_bytes", "train_seconds", "train_cpu_seconds"),
    *("inference_seconds", "inference_cpu_seconds", "length", "unit", "device", "cores"),
)


@dataclass(frozen=True)
class Protocol:
    """A way to score: each patch mapped `alone` or within its scene, with or without `padding`
    as a class. `prefix` starts its columns' names."""

    title: str
    prefix: str
    alone: bool
    padding: bool


OURS = Protocol("Stitched, padding left out", "", alone=False, padding=False)
AS_PUBLISHED = Protocol("Patch by patch, padding scored", "paper_protocol_", True, True)
PROTOCOLS = (
    AS_PUBLISHED,
    Protocol("Patch by patch, padding left out", "patchwise_", alone=True, padding=False),
    Protocol("Stitched, padding scored", "with_padding_", alone=False, padding=True),
    OURS,
)


@dataclass(frozen=True)
class RunRecord:
    """`stitched` and `alone` count the test ground as (true, mapped). Their first row is
    unlabelled ground and their first column no data, and the study's classes follow."""

    label: str
    recipe: str
    seed: int
    settings: dict[str, Any]
    device: str
    cores: int
    stitched: list[list[int]]
    alone: list[list[int]]
    peak_memory_bytes: int
    train_seconds: float
    train_cpu_seconds: float | None
    inference_seconds: float
    inference_cpu_seconds: float
    parameters: int | None = None
    length: int | None = None
    unit: str | None = None
    history: list[dict[str, float]] = field(default_factory=list)

    @classmethod
    def read(cls, folder: Location) -> Self:
        return cls(**(folder / _RECORD).read_json())

    def write(self, folder: Location) -> None:
        # JSON has no NaN, which the loss of an epoch that overflowed may be.
        history = [{k: v for k, v in row.items() if np.isfinite(v)} for row in self.history]
        (folder / _RECORD).write_json({**asdict(self), "history": history})

    def scores(self, classes: ClassTable, protocol: Protocol = OURS) -> dict[str, Any]:
        confusion = np.array(self.alone if protocol.alone else self.stitched)
        if protocol.padding:
            return scores(confusion, ClassTable(map(CropClass.of, range(len(confusion)))))
        return scores(confusion[1:, 1:], classes)


def results_csv(
    records: Sequence[RunRecord], classes: ClassTable, protocols: Sequence[Protocol]
) -> str:
    """A row for each run, scored our way first."""
    rows = []
    for record in records:
        row: dict[str, Any] = {"recipe": record.recipe}
        row |= {"components": record.settings.get("components"), "seed": record.seed}
        for protocol in dict.fromkeys([OURS, *protocols]):
            figures = record.scores(classes, protocol)
            row |= {protocol.prefix + k: figures[k] for k in (*FIGURES, "pixels", "classes_scored")}
        row |= {name: getattr(record, name) for name in _COSTS}
        row["settings"] = describe_settings(record.settings)
        scored = (each for each in record.scores(classes)["classes"] if each["pixels"])
        rows.append(row | {f"recall {e['id']} {e['name']}": e["recall"] for e in scored})
    return write_csv(rows, list(dict.fromkeys(column for row in rows for column in row)))


def describe_settings(settings: dict[str, Any]) -> str:
    return " ".join(f"{key}={value:g}" for key, value in settings.items() if value is not None)


def region_file(folder: Location, number: int) -> Location:
    return folder / f"region-{number + 1}.png"


def as_png(picture: NDArray[np.uint8]) -> bytes:
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "png")
    return file.getvalue()
