"""Simulated changes of light and sensor. Each takes and returns (values, band centres in nm)."""

from functools import partial

import numpy as np
from scipy.interpolate import PchipInterpolator, make_interp_spline
from scipy.ndimage import gaussian_filter


def _along(centres):
    return (centres - centres.min()) / np.ptp(centres)


def units(values, centres):
    return values / 10_000, centres


def darker(values, centres):
    return values * 0.7, centres


def tilt(values, centres):
    return values * (0.9 + 0.2 * _along(centres)), centres


def ripple(values, centres):
    return values * (1 + 0.03 * np.sin(2 * np.pi * 7 * _along(centres))), centres


def rough_gain(values, centres):
    return values * np.random.default_rng(1).normal(1, 0.02, len(centres)), centres


def noise(values, centres):
    return values * np.random.default_rng(2).normal(1, 0.01, values.shape), centres


def _clouds(shape):
    field = gaussian_filter(np.random.default_rng(3).standard_normal(shape), 12)
    return np.clip(0.5 + field / field.std(), 0, 1)[..., None]


def cloud_shadow(values, centres):
    return values * (1 - 0.5 * _clouds(values.shape[:2])), centres


def blue_shadow(values, centres):
    """Shadow is lit by the sky, so it dims short waves a little less."""
    depth = 0.5 * (1 - 0.05 * (centres.min() / centres) ** 2)
    return values * (1 - depth * _clouds(values.shape[:2])), centres


def haze(values, centres):
    return 0.95 * values + 0.1 * values.mean() * (centres.min() / centres) ** 2, centres


def reversed_bands(values, centres):
    return values[..., ::-1], centres[::-1]


def binned(values, centres):
    """Pairs of neighbouring bands averaged, but for pairs that span a gap in the spectrum."""
    order = np.argsort(centres)[: len(centres) // 2 * 2].reshape(-1, 2)
    steps = np.diff(centres[order], axis=1)[:, 0]
    order = order[steps < 3 * np.median(steps)]
    return values[..., order].mean(axis=-1), centres[order].mean(axis=-1)


def _shifted(values, centres, interpolator):
    order = np.argsort(centres)
    moved = centres[order][:-1] + 3
    return interpolator(centres[order], values[..., order], axis=-1)(moved), moved


def shifted(values, centres):
    return _shifted(values, centres, partial(make_interp_spline, k=1))


def shifted_by_a_curve(values, centres):
    """hsiscale assumes straight lines between bands, so this is a sensor that it doesn't expect."""
    return _shifted(values, centres, PchipInterpolator)


def foreign_block(values, centres):
    """The scene with a block of a made-up material as bright as it, and where that block lies."""
    block, changed = np.s_[60:84, 100:124], values.copy()
    material = values.mean() * (1 + 0.5 * np.sin(9 * _along(centres)))
    changed[block] = noise(np.broadcast_to(material, changed[block].shape), centres)[0]
    return changed, block


CHANGES = {
    "units 0–1 for 0–10000": units,
    "30% darker": darker,
    "tilt of ±10%": tilt,
    "3% ripple": ripple,
    "2% gain error in each band": rough_gain,
    "1% sensor noise": noise,
    "cloud shadow, up to 50%": cloud_shadow,
    "the same, lit by blue sky": blue_shadow,
    "haze": haze,
    "bands reversed": reversed_bands,
    "bands binned in pairs": binned,
    "centres shifted 3 nm": shifted,
    "the same, by a monotone cubic": shifted_by_a_curve,
}
