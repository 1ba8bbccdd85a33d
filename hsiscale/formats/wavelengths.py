"""Band centres and widths in nanometres, from the units and labels that files use."""

import re
from collections.abc import Sequence

import numpy as np

# From ultraviolet to thermal infrared. No list fits this range both as nm and as µm.
_SHORTEST_NM, _LONGEST_NM = 100.0, 20_000.0
_NM_PER_UNIT = {
    r"nm|nano.*": 1.0,
    r"[uµμ]m|micro.*": 1e3,
    r"mm|milli.*": 1e6,
    r"cm|centi.*": 1e7,
    r"m|met(er|re)s?": 1e9,
    r"å|angstr.*": 0.1,
}
# These are inversely proportional to wavelength: nm = constant / value.
_NM_TIMES_UNIT = {r"wavenumbers?|cm\^?-1|1/cm": 1e7, "ghz": 299_792_458.0, "mhz": 299_792_458e3}
_NUMBER = r"(?<![\d.])(\d{1,9}(?:[.,]\d{1,20})?)"
_WITH_UNIT = re.compile(_NUMBER + r"[ _]?(nm|nanomet\w+|[uµμ]m|micro[mn]\w*)(?![a-z])", re.I)
_BARE = re.compile(rf"^{_NUMBER}$|\({_NUMBER}\)$")


def to_nanometres(values: Sequence[float], unit: str | None) -> tuple[float, ...] | None:
    """Band centres in nm, or None if the values are no wavelengths, as band numbers are not.

    Where the unit is absent or cannot be right, their size tells nanometres from micrometres.
    """
    centres = np.asarray(values, float)
    unit = (unit or "").strip().lower()
    if not centres.size or unit == "index" or not (centres > 0).all():
        return None
    with np.errstate(over="ignore"):
        readings = [centres * nm for name, nm in _NM_PER_UNIT.items() if re.fullmatch(name, unit)]
        readings += [k / centres for name, k in _NM_TIMES_UNIT.items() if re.fullmatch(name, unit)]
        if not _are_band_numbers(centres):
            readings += [centres, centres * 1e3, centres * 1e9]
    for reading in readings:
        if reading.min() >= _SHORTEST_NM and reading.max() <= _LONGEST_NM:
            return tuple(reading.round(8).tolist())
    return None


def _are_band_numbers(values: np.ndarray) -> bool:
    return bool((values == values.round()).all() and values.min() < _SHORTEST_NM)


def widths_in_nanometres(
    widths: Sequence[float], centres: Sequence[float], centres_nm: Sequence[float] | None
) -> tuple[float, ...] | None:
    """Convert band widths that are in the same unit as `centres`."""
    if centres_nm is None or len(widths) != len(centres):
        return None
    if not all(0 < width < centre for width, centre in zip(widths, centres, strict=True)):
        return None
    return tuple((np.divide(widths, centres) * centres_nm).round(8).tolist())


def from_descriptions(descriptions: Sequence[str | None]) -> tuple[float, ...] | None:
    """Band centres from names such as `450.2 nm` or `Band 3 (0.45)`, if every band has one."""
    values, units = [], set()
    for description in descriptions:
        text = (description or "").strip()
        if match := _WITH_UNIT.search(text):
            units.add(match[2].lower())
        elif not (match := _BARE.search(text)):
            return None
        values.append(float((match[1] or match[2]).replace(",", ".")))
    if len(units) > 1 or (len(values) > 1 and len(set(values)) == 1):
        return None
    # Whole numbers with no unit are as likely to be years or band numbers.
    if not units and all(value.is_integer() for value in values):
        steps = np.abs(np.diff(values))
        if not steps.size or steps.min() <= 1:
            return None
    return to_nanometres(values, units.pop() if units else None)
