"""What the names in a flight's folder say: which strip, how far processed, or no strip at all.

A *path* here is the folders within the flight, then the file's name without its extension.
"""

import re
from collections.abc import Sequence

OTHER_DATA = {
    ".spec": "a single spectrum",
    ".sli": "a library of spectra",
    ".cal": "a calibration file",
    ".icp": "a calibration pack",
    ".dcp": "a calibration pack",
}
_SYSTEM_FOLDERS = ("__macosx", "$recycle.bin", "system volume information", "lost+found", "@eadir")

_RADIANCE = "rd|rad|rdn|radiance"
_REFLECTANCE = "rf|refl|rfl|reflectance|reflectivity"
_RECTIFIED = "or|ortho|orthorectified|geo|georef|rect|rectified|georectify|georectified"
_STEP = f"(?:{_RADIANCE}|{_REFLECTANCE}|{_RECTIFIED}|raw)"
_STEPS_AROUND = re.compile(rf"((?:(?:radiance|reflectance)[-_ ])?)(.+?)((?:[-_ ]{_STEP})*)")
# Spectronon appends the title of each step, such as "-Georectify Airborne Datacube".
_RESONON = re.compile(r"()(.*pika[ _][a-z0-9+-]+[ _]\d+)(-[a-z].*)")
_CAMERA_NAME = re.compile(r"(^|_)raw_\d+|pika[ _]|^reflectance_")
_LEVEL_FOLDER = re.compile(rf"{_STEP}|capture|results|processed")

_TARGET = r"(?:dark|white|whitedark)"
_REFERENCE = re.compile(
    rf"(?<![a-z]){_TARGET}[-_ ]?(ref|reference|current|frame|cal|calibration|panel)s?(?![a-z])"
    # Only with nothing but numbers around it, since "white_clover" is a field.
    rf"|^[\d_ -]*{_TARGET}[\d_ -]*$"
)
_CALIBRATION = re.compile(r"calibrations?|radiometric_\d+x\d+.*")


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_FOLDERS


def is_level_folder(name: str) -> bool:
    """Whether a folder holds one level of processing, such as `capture`, and not one flight."""
    return bool(_LEVEL_FOLDER.fullmatch(name.lower()))


def reference_kind(path: Sequence[str]) -> str | None:
    parts = [part.lower() for part in path]
    if any(_REFERENCE.search(part) for part in parts):
        return "a dark or white reference"
    if any(_CALIBRATION.fullmatch(part) for part in parts):
        return "a calibration file"
    return None


def is_cube_data(name: str, suffix: str) -> bool:
    """Whether a file with no header is named like a cube's data, so that its header is lost."""
    telling_suffix = suffix in (".bil", ".bip", ".bsq", ".raw", ".img", ".envi", ".hyspex")
    return telling_suffix or bool(_CAMERA_NAME.search(name.lower()))


def strip_and_level(path: Sequence[str]) -> tuple[tuple[str, ...], tuple[int, bool, int]]:
    """What all levels of one strip share, and a rank that is higher for the more processed."""
    *folders, name = (part.lower() for part in path)
    match = _RESONON.fullmatch(name) or _STEPS_AROUND.fullmatch(name)
    before, strip, after = match.groups() if match else ("", name, "")
    level_folders = [folder for folder in folders if is_level_folder(folder)]
    steps = " ".join([before, after, *level_folders])

    def has(words: str) -> bool:
        # Spectronon also runs titles together, as in "RadianceConversion".
        return bool(re.search(rf"(?<![a-z])({words})(from|conv|air|(?![a-z]))", steps))

    calibration = 2 if has(_REFLECTANCE) else int(has(_RADIANCE))
    rectified = has(_RECTIFIED)
    # Between equals, the one with map coordinates gives hectares.
    level = calibration + rectified, rectified, after.count("-")
    return (*(folder for folder in folders if folder not in level_folders), strip), level
