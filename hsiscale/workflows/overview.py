"""The picture of `info`: each strip in true colour with its labels, and each class's spectrum."""

from collections.abc import Sequence

import numpy as np

from hsiscale.analysis.pictures import SceneView, draw_labelled_scenes
from hsiscale.errors import InputError
from hsiscale.features.true_color import TrueColor
from hsiscale.grid import Tiling
from hsiscale.location import Location
from hsiscale.progress import track
from hsiscale.store.files import check_outputs
from hsiscale.workflows.labelling import StripLabels
from hsiscale.workflows.strips import Strip

_LONGEST_SIDE = 1200
_MOST_STRIPS = 24


def draw_overview(
    strips: Sequence[Strip],
    labels: Sequence[StripLabels | None],
    out: Location,
    inputs: Sequence[Location],
    overwrite: bool,
) -> None:
    if out.suffix != ".png":
        raise InputError(f"The picture {out} must be named as a .png file.")
    if len(strips) > _MOST_STRIPS:
        raise InputError(
            f"There are {len(strips)} strips, and one picture takes {_MOST_STRIPS}. Name one strip."
        )
    check_outputs([out], inputs, overwrite)
    views = [view_of(strip, overlay) for strip, overlay in zip(strips, labels, strict=True)]
    with out.written_locally() as path:
        draw_labelled_scenes(views, path)


def view_of(strip: Strip, labels: StripLabels | None) -> SceneView:
    scene, bands = strip.scene, strip.survey.bands
    step = -(-max(scene.grid.shape) // _LONGEST_SIDE)
    whole = scene.grid.window.subsampled(step)
    colors = TrueColor.fit(bands, strip.survey.spectra)
    image, index = np.zeros((*whole.shape, 3), np.uint8), np.full(whole.shape, -1, np.int16)
    classes = len(labels.classes) if labels else 0
    sums, counts = np.zeros((classes, bands.count)), np.zeros(classes)
    windows = Tiling(scene.grid.window, *scene.read_shape)
    for window in track(windows, f"Drawing {strip.name}", len(windows), "windows"):
        if not window.subsampled(step).pixels and labels is None:
            continue
        stored, shown = scene.read(window), window.subsampled(step).slices
        measured, every = bands.measured(bands.good_values(stored)), window.every(step)
        image[shown] = colors(stored[every]) * measured[every][..., None]
        if labels is not None:
            indices = labels.classes.indices(labels.read(window))
            index[shown] = indices[every]
            for label in np.unique(indices[measured & (indices >= 0)]):
                spectra = stored[measured & (indices == label)]
                sums[label] += np.nan_to_num(spectra).sum(axis=0, dtype=float)
                counts[label] += len(spectra)
    with np.errstate(invalid="ignore", over="ignore"):
        means = bands.physical(sums / counts[:, None])
    means[:, list(bands.bad)] = np.nan
    return SceneView(
        strip.name, image, index, labels.classes if labels else None, means, bands.wavelengths_nm
    )
