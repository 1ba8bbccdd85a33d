"""PNG pictures of scenes, labels and maps."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray

from hsiscale.classes import ClassTable, CropClass
from hsiscale.store.files import SIGNATURE

_LABEL_OPACITY = 0.4
_LEGEND_ROWS = 24


@dataclass(frozen=True, eq=False)
class SceneView:
    """A scene made small. `index` is each pixel's place in `classes`, or -1. `spectra` is each
    class's mean, and NaN where there is none."""

    name: str
    true_color: NDArray[np.uint8]
    index: NDArray[np.int16]
    classes: ClassTable | None
    spectra: NDArray[np.float32]
    wavelengths_nm: tuple[float, ...] | None


def paint(index: NDArray[np.integer], classes: ClassTable) -> NDArray[np.uint8]:
    """Each class in its colour, and white for -1."""
    return np.array([*(each.rgb for each in classes), (255, 255, 255)], np.uint8)[index]


def draw_panels(
    panels: Mapping[str, NDArray[np.uint8]], classes: ClassTable, caption: str, path: Path
) -> None:
    """Images side by side, with one legend."""
    figure = Figure(figsize=(3.6 * len(panels) + 2.8, 4.3), layout="constrained")
    for axes, (title, image) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        _show(axes, image, title)
    figure.supxlabel(caption, fontsize="small", parse_math=False)
    _save(figure, list(classes), path)


def draw_labelled_scenes(views: Sequence[SceneView], path: Path) -> None:
    labelled = any(view.classes for view in views)
    figure = Figure(figsize=(15 if labelled else 8, 6 * len(views)), layout="constrained")
    shown: dict[int, CropClass] = {}
    for row, view in zip(
        figure.subplots(len(views), 1 + labelled, squeeze=False), views, strict=True
    ):
        _show(row[0], _with_labels(view), view.name)
        if view.classes is not None:
            shown |= _plot_spectra(row[1], view, view.classes)
    _save(figure, [shown[key] for key in sorted(shown)], path)


def _with_labels(view: SceneView) -> NDArray[np.uint8]:
    """Labels are tinted inside and solid at their edge, so that a shift shows."""
    if view.classes is None:
        return view.true_color
    index, around = view.index, np.pad(view.index, 1, mode="edge")
    edge = (around[:-2, 1:-1] != index) | (around[2:, 1:-1] != index)
    edge |= (around[1:-1, :-2] != index) | (around[1:-1, 2:] != index)
    opacity = np.where(index < 0, 0, np.where(edge, 1, _LABEL_OPACITY))[..., None]
    return (opacity * paint(index, view.classes) + (1 - opacity) * view.true_color).astype(np.uint8)


def _plot_spectra(axes: Axes, view: SceneView, classes: ClassTable) -> dict[int, CropClass]:
    centres = np.array(view.wavelengths_nm or range(1, view.spectra.shape[1] + 1))
    order, drawn = np.argsort(centres), {}
    for each, spectrum in zip(classes, view.spectra, strict=True):
        if np.isfinite(spectrum).any():
            axes.plot(centres[order], spectrum[order], color=each.color, linewidth=1.2)
            drawn[each.id] = each
    axes.set(title="Mean spectra", xlabel="wavelength (nm)" if view.wavelengths_nm else "band")
    return drawn


def _show(axes: Axes, image: NDArray[np.uint8], title: str) -> None:
    axes.imshow(image, interpolation="nearest")
    axes.set_title(title, parse_math=False)
    axes.set(xticks=[], yticks=[])


def add_legend(beside: Figure | Axes, handles: Sequence[Patch]) -> None:
    handles = handles[: 3 * _LEGEND_ROWS]
    if not handles:
        return
    place: dict[str, Any] = {"loc": "outside right center"}
    if isinstance(beside, Axes):
        place = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
    columns = -(-len(handles) // _LEGEND_ROWS)
    legend = beside.legend(handles=handles, ncols=columns, frameon=False, fontsize="small", **place)
    for text in legend.get_texts():
        text.set_parse_math(False)  # a $ in a user's name is a $


def _save(figure: Figure, classes: Sequence[CropClass], path: Path) -> None:
    add_legend(
        figure, [Patch(color=each.color, label=f"{each.id} {each.name}") for each in classes]
    )
    with warnings.catch_warnings(action="ignore"):  # such as a glyph that the font lacks
        figure.savefig(path, dpi=110, format="png", metadata={"Software": SIGNATURE})
