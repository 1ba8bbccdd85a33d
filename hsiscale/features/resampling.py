"""Carrying a scene's bands over to a model's, as a linear map."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hsiscale.bands import Bands
from hsiscale.errors import InputError
from hsiscale.features.per_pixel import LinearMap

LEAST_COVERAGE = 0.9
# Headers round band centres to a hundredth of a nanometre or so.
_SAME_CENTRE_NM = 0.06
# A scene's band stands in for a model's that lies within this many band spacings.
_REACH_IN_SPACINGS = 1.25
# With nothing else known, a spectrum is taken to wander like a random walk over this range.
_SMOOTH_OVER_NM = 2000.0
_SMOOTHNESS_WEIGHT = 1e-2
_MISFIT_VARIANCE = 1e-5

Vector = NDArray[np.float64]


def covered(scene: Bands, model: Bands) -> NDArray[np.bool_]:
    """Which of the model's good bands the scene measures, at or near their centres."""
    have, want = _centres(scene, model)
    if scene.wavelengths_nm is None or model.wavelengths_nm is None:
        return np.isin(want, have)
    spacing = max(_spacing(np.array(each.wavelengths_nm)) for each in (scene, model))
    return np.abs(have[:, None] - want).min(axis=0) <= _REACH_IN_SPACINGS * spacing


def check_overlap(scene: Bands, model: Bands, scene_name: str, model_name: str) -> None:
    both = f"{scene_name} has {scene.describe()}, but {model_name} has {model.describe()}"
    if None in (scene.wavelengths_nm, model.wavelengths_nm) and scene.count != model.count:
        raise InputError(
            f"{both}. Bands can be matched only by wavelength: give both their centres with "
            "--wavelengths, or train on this sensor."
        )
    share = covered(scene, model).mean()
    if share < LEAST_COVERAGE:
        dropped = f" ({len(scene.bad)} of its own are bad)" if scene.bad else ""
        raise InputError(
            f"{both}. It covers {share:.0%} of those bands{dropped}, and {LEAST_COVERAGE:.0%} are "
            "needed. Check the wavelengths, or train on this sensor."
        )


def shared_bands(scenes: list[Bands], names: list[str]) -> Bands:
    """The bands of a model for several scenes: those of the first that all the others cover."""
    first = scenes[0]
    model = Bands(
        first.count, "float32", first.wavelengths_nm, bad=first.bad, quantity=first.quantity
    )
    usable = np.ones(len(model.good), bool)
    for scene, name in zip(scenes, names, strict=True):
        if None in (scene.wavelengths_nm, model.wavelengths_nm) and scene.count != model.count:
            check_overlap(scene, model, name, names[0])
        usable &= covered(scene, model)
        if usable.mean() < 0.5:
            raise InputError(
                f"{name} has {scene.describe()} and {names[0]} has {first.describe()}. The cubes "
                "share fewer than half of the first one's bands. Train a model for each sensor, "
                "or name the cube with the narrowest range first."
            )
    return replace(model, bad=tuple(sorted({*model.bad, *model.good[~usable].tolist()})))


def to_model_bands(scene: Bands, model: Bands, prior: Vector | None = None) -> LinearMap:
    """From the stored values of the scene's good bands to physical values on the model's.

    Bands with the same centres are taken as they are. Otherwise this is the likeliest spectrum to
    have given the scene's bands. `prior`, the second moment of the training spectra, lets it
    restore what binning or a bad band took away. Without one, it is near linear interpolation.
    """
    gains = np.array(scene.gains or (1.0,) * scene.count)[scene.good]
    offsets = np.array(scene.offsets or (0.0,) * scene.count)[scene.good]
    have, want = _centres(scene, model)
    return LinearMap(np.diag(gains), offsets).then(LinearMap.of(_estimator(have, want, prior)))


def _estimator(have: Vector, want: Vector, prior: Vector | None) -> Vector:
    if len(have) == len(want) and np.abs(have - want).max() <= _SAME_CENTRE_NM:
        return np.eye(len(want))
    distance = np.abs(have[:, None] - want)
    same = distance.min(axis=0) <= _SAME_CENTRE_NM
    copying = np.eye(len(have))[:, distance.argmin(axis=0)]
    if same.all():
        return copying
    reach = _REACH_IN_SPACINGS * _spacing(want)
    used = distance.min(axis=1) <= max(reach, _spacing(have))
    response = _response(have[used], want, _spacing(have))
    smooth = np.exp(-np.abs(want[:, None] - want) / _SMOOTH_OVER_NM)
    moment = smooth if prior is None else prior + _SMOOTHNESS_WEIGHT * smooth
    observed = response @ moment @ response.T + _MISFIT_VARIANCE * np.eye(len(response))
    estimator = np.zeros((len(have), len(want)))
    estimator[used] = np.linalg.solve(observed, response @ moment)
    return estimator


def _response(have: Vector, want: Vector, spacing: float) -> Vector:
    """How much of each model band is in each scene band."""
    order = np.argsort(want)
    # A band between two centres interpolates them. A wider one averages across its width.
    extra_width = max(spacing - _spacing(want), 0)
    points = have[:, None] + np.linspace(-0.5, 0.5, 5) * extra_width
    is_copy = np.abs(have[:, None] - want).min(axis=1) <= _SAME_CENTRE_NM
    if is_copy.all():
        points = have[:, None]
    response = np.empty((len(have), len(want)))
    for band, unit in zip(order, np.eye(len(want)), strict=True):
        response[:, band] = np.interp(points, want[order], unit).mean(axis=1)
    return response


def _centres(scene: Bands, model: Bands) -> tuple[Vector, Vector]:
    """The good bands' centres. Where either side has none, band numbers stand in for both."""
    if scene.wavelengths_nm is None or model.wavelengths_nm is None:
        return scene.good.astype(float), model.good.astype(float)
    return np.array(scene.wavelengths_nm)[scene.good], np.array(model.wavelengths_nm)[model.good]


def _spacing(centres: Vector) -> float:
    return float(np.median(np.diff(np.sort(centres)))) if len(centres) > 1 else 0.0
