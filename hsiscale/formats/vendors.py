"""What cameras' own software says in names and headers: the kind of value, and the time."""

import contextlib
import re
from datetime import date, datetime

from hsiscale.bands import Quantity
from hsiscale.formats.envi_header import Header

_HEADWALL = re.compile(r"raw_\d+((?:_(?:rd|rf|or))*)(?:\.\w+)*$", re.IGNORECASE)
_WORDS: dict[str, Quantity] = {
    r"(?<![a-z])(reflectance|reflectivity|refl|rfl)(?![a-z])": "reflectance",
    r"(?<![a-z])(radiance|rdn)(?![a-z])|w ?/ ?\(?c?m|microflick": "radiance",
    r"(?<![a-z])(counts|dn|digital numbers?)(?![a-z])": "counts",
}


def named_quantity(text: str) -> Quantity | None:
    """The most processed quantity that a text names: "radiance to reflectance" is reflectance."""
    return next((kind for words, kind in _WORDS.items() if re.search(words, text.lower())), None)


def quantity(header: Header, integers: bool) -> Quantity | None:
    name = header.location.stem
    headwall = _HEADWALL.search(name)
    # Headwall's header is copied from step to step, so only the name is up to date.
    if headwall and (steps := re.findall("rd|rf", headwall[1].lower())):
        return "reflectance" if "rf" in steps else "radiance"
    if "data reflectance gain values" in header:
        return "reflectance"
    # Resonon's history gives each step's settings in square brackets after its name.
    history = " ".join(step.partition("<")[0] for step in header.remark("history").split("->"))
    for text in (header.remark("data units", "radiance units", "units"), history):
        if kind := named_quantity(text):
            return kind
    if kind := named_quantity(f"{header.remark('description')} {name}".replace("counts", "")):
        return kind
    # Raw Resonon cubes give their ceiling as the reflectance scale factor.
    scale, ceiling = header.number("reflectance scale factor"), header.remark("ceiling")
    if scale and ceiling.partition(".")[0] != f"{scale:.0f}":
        return "reflectance"
    from_camera = any(key in header for key in ("ceiling", "bit depth", "tint", "tint1"))
    from_camera |= bool(headwall) or "headwall" in header.remark("description")
    return "counts" if integers and from_camera and "data gain values" not in header else None


def iso_time(text: str | None) -> str | None:
    """An ISO 8601 date or time in its standard spelling, or None if the text is neither."""
    for kind in (date, datetime):
        with contextlib.suppress(ValueError):
            return kind.fromisoformat((text or "").strip().upper()).isoformat()
    return None


def acquired(header: Header) -> str | None:
    if time := iso_time(header.remark("acquisition time")):
        return time
    with contextlib.suppress(ValueError):  # Resonon, by the camera's own clock
        return datetime.strptime(header.remark("timestamp"), "%m/%d/%Y-%Hh%Mm%Ss").isoformat()
    stated = header.remark("acquisition date")  # Specim
    if day := re.search(r"\d{4}-\d\d-\d\d", stated):
        clock = re.search(r"utc time: *(\d\d:\d\d:\d\d)", header.remark("start time"))
        return iso_time(f"{day[0]}T{clock[1]}Z" if clock else day[0])
    with contextlib.suppress(ValueError):  # the Specim IQ
        return datetime.strptime(stated, "%d-%m-%Y").date().isoformat()
    return None
