"""Accuracy figures, from a confusion matrix of (true class, mapped class)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsiscale.classes import ClassTable


def scores(confusion: NDArray[np.integer], classes: ClassTable) -> dict[str, Any]:
    """JSON with OA, AA, κ and each class's figures, as fractions. What is undefined is None.

    AA is the mean recall of the `classes_scored` classes that occur in the truth.
    """
    counts = confusion.astype(float)
    true, mapped, right, total = counts.sum(1), counts.sum(0), counts.diagonal(), counts.sum()
    overall, by_chance = right.sum() / total, true @ mapped / total**2
    return {
        "oa": float(overall),
        "aa": float((right[true > 0] / true[true > 0]).mean()),
        "kappa": _ratio(overall - by_chance, 1 - by_chance),
        "pixels": int(total),
        "classes_scored": int((true > 0).sum()),
        "classes": [
            {
                "id": each.id,
                "name": each.name,
                "pixels": int(true[index]),
                "precision": _ratio(right[index], mapped[index]),
                "recall": _ratio(right[index], true[index]),
                "iou": _ratio(right[index], true[index] + mapped[index] - right[index]),
            }
            for index, each in enumerate(classes)
        ],
        "confusion": confusion.tolist(),
    }


def describe_scores(figures: dict[str, Any]) -> str:
    """A table of the classes, and a line with the headline figures."""
    width = max(len("class"), *(len(each["name"]) for each in figures["classes"]))
    lines = [f"{'id':>6}  {'class':{width}}  {'pixels':>11}  precision     recall        IoU"]
    for each in figures["classes"]:
        shares = (each[key] for key in ("precision", "recall", "iou"))
        cells = "".join(f"{'-' if share is None else format(share, '.1%'):>11}" for share in shares)
        lines.append(f"{each['id']:>6}  {each['name']:{width}}  {each['pixels']:>11,}{cells}")
    return "\n".join([*lines, headline(figures)])


def describe_confusion(figures: dict[str, Any]) -> str:
    ids = [each["id"] for each in figures["classes"]]
    rows = [["", *ids], *([id_, *row] for id_, row in zip(ids, figures["confusion"], strict=True))]
    width = 1 + max(len(str(cell)) for row in rows for cell in row)
    lines = ("".join(f"{cell:>{width}}" for cell in row) for row in rows)
    return "\n".join(["Pixels of each true class (rows), by mapped class (columns):", *lines])


def headline(figures: dict[str, Any]) -> str:
    kappa = "undefined" if figures["kappa"] is None else f"{figures['kappa']:.4f}"
    return (
        f"κ (kappa) {kappa}  OA {figures['oa']:.2%}  AA {figures['aa']:.2%}  "
        f"on {figures['pixels']:,} pixels of {figures['classes_scored']} classes"
    )


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole > 0 else None
