"""Whether a flight is like those that its model was trained on, in plain words."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hsiscale.inference.alignment import Alignment

if TYPE_CHECKING:
    from hsiscale.inference.model import Model

# How much more of a flight than of the training scenes may be unfamiliar.
_UNFAMILIAR_ALLOWANCE = 0.2
_BRIGHTNESS_ALLOWANCE = 1.15
# On fewer kinds of ground, other light and another crop look alike.
_LEAST_VARIETY = 3
_QUANTITY_NAMES = {"counts": "raw counts", "radiance": "radiance", "reflectance": "reflectance"}


@dataclass(frozen=True, eq=False)
class FlightLight:
    """What is known before any tile is mapped."""

    alignment: Alignment
    corrected: bool
    quantity: str | None


def judge_drift(
    model: "Model", light: FlightLight, unfamiliar_share: float, mean_confidence: float | None
) -> dict[str, Any]:
    """JSON with `review`, its `reasons`, the `verdict`, and the `correction` that was applied."""
    reasons = _reasons(model, light, unfamiliar_share)
    if mean_confidence is None:
        reasons, facts = ["it has no measured pixel"], []
    else:
        facts = [
            f"{unfamiliar_share:.0%} of the ground is unfamiliar, "
            f"and mean confidence is {mean_confidence:.0%}."
        ]
    if light.alignment.real:
        outcome = "This was corrected." if light.corrected else "This was not corrected."
        facts.append(f"The spectrum moved most {_largest_move(model, light.alignment)}. {outcome}")
    opening = f"Review this map: {'; '.join(reasons)}." if reasons else "Like the training flights."
    return {
        "review": bool(reasons),
        "reasons": reasons,
        "verdict": " ".join([opening, *facts]),
        "unfamiliar_share": unfamiliar_share,
        "mean_confidence": mean_confidence,
        "correction": light.alignment.gain.round(5).tolist() if light.corrected else None,
    }


def _reasons(model: "Model", light: FlightLight, unfamiliar_share: float) -> list[str]:
    reasons, alignment = [], light.alignment
    trained_on = model.bands.quantity
    if light.quantity and trained_on and light.quantity != trained_on:
        reasons.append(
            f"the flight holds {_QUANTITY_NAMES[light.quantity]}, "
            f"but the model was trained on {_QUANTITY_NAMES[trained_on]}"
        )
    if alignment.real and not alignment.plausible:
        reasons.append(
            "its spectra differ by more than light explains, as radiance does from reflectance"
        )
    elif alignment.real and not light.corrected:
        reasons.append("its light differs, and this recipe does not correct for that")
    elif alignment.real and alignment.variety < _LEAST_VARIETY:
        reasons.append("it is too uniform to tell other light from another crop")
    low, high = model.reference.brightness
    if not model.normaliser.by_brightness and alignment.variety:
        factor = alignment.level / np.clip(alignment.level, low, high)
        if not 1 / _BRIGHTNESS_ALLOWANCE <= factor <= _BRIGHTNESS_ALLOWANCE:
            reasons.append(f"it is {factor:.3g} times as bright, which this recipe is sensitive to")
    usual = model.training["unfamiliar_share"]
    if unfamiliar_share > usual + _UNFAMILIAR_ALLOWANCE:
        reasons.append(f"much more of it is unfamiliar than the {usual:.0%} of the training scenes")
    return reasons


def _largest_move(model: "Model", alignment: Alignment) -> str:
    position = int(np.abs(np.log(alignment.gain)).argmax())
    band, centres = model.bands.good[position], model.bands.wavelengths_nm
    where = f"at band {band + 1}" if centres is None else f"near {centres[band]:.0f} nm"
    return f"{where}, by {alignment.gain[position] - 1:+.0%}"
