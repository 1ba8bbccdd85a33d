"""Class tables and wavelength lists, as people type them and spreadsheets save them."""

import contextlib
import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import pairwise

from hsiscale.classes import NO_CLASS, ClassTable, CropClass, name_key
from hsiscale.errors import InputError
from hsiscale.formats.wavelengths import to_nanometres
from hsiscale.location import Location

MAX_TABLE_BYTES = 4 * 2**20

_DELIMITERS = ",;\t|"
# What each column of a class table may be called, best first, without spaces or punctuation.
_HEADINGS = {
    "id": ("classid", "id", "code", "classcode", "value", "class", "label"),
    "name": ("classname", "name", "crop", "cropname", "label", "class"),
    "color": ("color", "colour", "classcolor", "classcolour", "hex", "rgb"),
}
# Three zeros are left out: 1.000 is a thousand in much of the world.
_WHOLE_NUMBER = re.compile(r"([+-]?[0-9]{1,20})(?:[.,](?!000$)0+)?")
_UNIT = r"nm|[uµμ]m|nanomet(?:er|re)s?|micromet(?:er|re)s?|microns?"
_WAVELENGTH = re.compile(rf"(\+?[0-9]*[.,]?[0-9]+(?:e[+-]?[0-9]+)?)\.?\s*({_UNIT})?", re.I)
_CENTRE_HEADING = re.compile(
    rf"(band[ _]?)?(wavelengths?|cent(er|re)s?|lambda|wl)[ _(\[]*({_UNIT})?[)\]]?", re.I
)
_GROUPED = re.compile(r"^[0-9]{1,2}(?:,[0-9]{3}\.|\.[0-9]{3},|[ '’][0-9]{3}[.,])[0-9]+$")


def tidy(text: str) -> str:
    """Text without the differences that a reader cannot see."""
    visible = re.sub("[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff]", "", text)
    return " ".join(unicodedata.normalize("NFC", visible).split())


def listed(names: Sequence[object], most: int = 12) -> str:
    """Names for a message, of which there may be thousands."""
    shown = ", ".join(repr(name)[:60] for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def whole_number(text: str) -> int | None:
    """The value of `10`, `10.0` or `10,00`, and None for any other text."""
    match = _WHOLE_NUMBER.fullmatch(text)
    return int(match[1]) if match else None


def read_classes(location: Location) -> ClassTable:
    """Read a table with the columns `id,name[,color]`."""
    columns, width, rows = _class_rows(location, read_text(location, "class table", "strict"))
    classes: dict[int, CropClass] = {}
    for line, cells in rows:
        where = f"{location}, line {line}"
        if any(cells[width:]):
            raise InputError(
                f"{where} has more cells than the table has columns. "
                "Put quotes around a name or colour that holds a comma."
            )
        row = {role: cells[index] for role, index in columns.items() if index < len(cells)}
        class_id = whole_number(row.get("id", ""))
        if class_id is None or not 0 <= class_id < NO_CLASS:
            raise InputError(
                f"{where}: the id {row.get('id', '')[:40]!r} is not a whole number from 0 to "
                f"{NO_CLASS - 1}. Correct the row or remove it."
            )
        found = CropClass.of(class_id, row.get("name"), _color(row.get("color", ""), where))
        first = classes.setdefault(class_id, found)
        if name_key(first.name) != name_key(found.name):
            raise InputError(
                f"{where}: id {class_id} is both {first.name!r} and {found.name!r}. "
                "Give each class an id of its own."
            )
    if not classes:
        raise InputError(f"{location} lists no class. Add a row for each, such as 10,Maize.")
    try:
        return ClassTable(classes.values())
    except InputError as error:
        raise InputError(f"{location}: {error}") from None


def read_wavelengths(location: Location) -> tuple[float, ...]:
    """Read one band centre a line, in nanometres or micrometres. The result is in nanometres."""
    # Only digits matter here, so a title in any code page does no harm.
    content = unicodedata.normalize("NFKC", read_text(location, "wavelength list", "replace"))
    values: list[float] = []
    units: set[str] = set()
    for number, line in _wavelength_column(content) or enumerate(content.splitlines(), start=1):
        text = _without_grouping(tidy(line).strip(_DELIMITERS + "\"' "))
        if match := _WAVELENGTH.fullmatch(text):
            values.append(float(match[1].replace(",", ".")))
            units.update([match[2].lower()] if match[2] else [])
        elif text and not text.startswith("# ") and (values or not _is_title(text)):
            raise InputError(
                f"{location}, line {number}: {text[:40]!r} is not one wavelength. "
                "Give one band centre a line, and no other column."
            )
    if not values:
        raise InputError(f"{location} holds no wavelength. Give one band centre a line.")
    # The rows 1,400 / 2,410 / 3,420 would pass for micrometres with decimal commas.
    if len(values) > 2 and values[0] < 2 and all(a // 1 + 1 == b // 1 for a, b in pairwise(values)):
        raise InputError(
            f"{location} holds band numbers. Give one band centre a line, and no other column."
        )
    centres = to_nanometres(values, units.pop() if len(units) == 1 else None)
    if centres is None:
        raise InputError(
            f"{location} runs from {min(values):g} to {max(values):g}, which no sensor does. "
            "Give every band centre in nanometres, with no thousands separator."
        )
    return centres


def _wavelength_column(text: str) -> list[tuple[int, str]]:
    """The numbered cells under a heading like `wavelength`, if there are other headings too."""
    for delimiter in _DELIMITERS:
        with contextlib.suppress(csv.Error):
            rows = _rows(text, delimiter)
            for _, headings in rows:
                found = [i for i, each in enumerate(headings) if _CENTRE_HEADING.fullmatch(each)]
                # "Wavelength, nm" is one heading, and the commas below it are decimal.
                real = [each for each in headings if each and not re.fullmatch(_UNIT, each, re.I)]
                if len(found) == 1 and len(real) > 1:
                    return [
                        (line, cells[found[0]] or "(empty)")
                        if found[0] < len(cells) and not any(cells[len(headings) :])
                        else (line, f"({delimiter.join(cells)})")
                        for line, cells in rows
                    ]
    return []


def _is_title(text: str) -> bool:
    """Words are a title. A mistyped or missing number, such as 4OO.5 or #N/A, is not."""
    if re.fullmatch(r"nan?|n/a|-?inf(inity)?|#\S+[!?]|#n/a|\(.*\)|\S*\s?\d+[.,]\d+", text, re.I):
        return bool(re.fullmatch(rf"\(({_UNIT})\)", text, re.I))
    return not re.match(r"[+-]?[.,]?[0-9]", text) or bool(re.search(r"[^\W\d]{4}", text))


def _without_grouping(text: str) -> str:
    """Drop the thousands separator of 1,002.5 or 1.002,5."""
    return re.sub(r"\D", "", text, count=1) if _GROUPED.match(text) else text


def read_text(location: Location, kind: str, errors: str) -> str:
    if not location.is_file():
        raise InputError(f"The {kind} {location} is not a file. Check the path.")
    with location.open() as file:
        data = file.read(MAX_TABLE_BYTES + 1)
    if len(data) > MAX_TABLE_BYTES:
        raise InputError(
            f"{location} is over {MAX_TABLE_BYTES >> 20} MiB, the limit for a {kind}. "
            "Check that it is the right file."
        )
    not_text = InputError(f'{location} is not UTF-8 text. Save the {kind} as "CSV UTF-8".')
    if b"\0" in data:
        raise not_text
    try:
        return data.decode("utf-8-sig", errors)
    except UnicodeDecodeError:
        raise not_text from None


_Rows = list[tuple[int, list[str]]]


def readings_of(location: Location, text: str) -> list[_Rows]:
    """The numbered rows that each possible delimiter gives. Known headings tell which is right."""
    try:
        return [list(_rows(text, delimiter)) for delimiter in _DELIMITERS]
    except csv.Error as error:
        raise InputError(f"{location} is not a CSV table ({error}). Save it as CSV.") from None


def heading_key(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).casefold()


def _class_rows(location: Location, text: str) -> tuple[dict[str, int], int, _Rows]:
    """Each role's column, the number of columns, and the numbered rows below the headings."""
    readings = readings_of(location, text)
    for rows in readings:
        for position, (_, headings) in enumerate(rows):
            if columns := _columns(headings):
                body = [row for row in rows[position + 1 :] if _columns(row[1]) != columns]
                return columns, len(headings), body
    for rows in readings:
        if rows and all(len(cells) > 1 and cells[0].isdecimal() for _, cells in rows):
            return {"id": 0, "name": 1, "color": 2}, 3, rows
    raise InputError(
        f"{location} has no row of headings with an id and a name. "
        "Start the table with id,name or id,name,color."
    )


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    for raw in reader:
        # A quote that is never closed would swallow the classes below it.
        if any(re.search(rf"\n[0-9]+{re.escape(delimiter)}", cell) for cell in raw):
            raise csv.Error(f"a quote before line {reader.line_num} is not closed")
        cells = [tidy(cell) for cell in raw]
        comment = cells and cells[0].startswith("# ") and not _columns(cells)
        if any(cells) and not comment:
            yield reader.line_num, cells


def _columns(headings: list[str]) -> dict[str, int] | None:
    keys = list(map(heading_key, headings))
    columns: dict[str, int] = {}
    for role, spellings in _HEADINGS.items():
        found = (keys.index(each) for each in spellings if each in keys)
        index = next((each for each in found if each not in columns.values()), None)
        if index is not None:
            columns[role] = index
    return columns if {"id", "name"} <= columns.keys() else None


def _color(text: str, where: str) -> str | None:
    if not text:
        return None
    from PIL import ImageColor

    spelling = text.replace(" ", "")
    if channels := re.fullmatch(r"\(?(\d+)[ ,;]+(\d+)[ ,;]+(\d+)(?:[ ,;]+255)?\)?", text):
        spelling = f"rgb({','.join(channels.groups())})"
    elif re.fullmatch("[0-9a-fA-F]{6}", text):
        spelling = f"#{text}"
    try:
        return "#" + bytes(ImageColor.getrgb(spelling)[:3]).hex()
    except ValueError:
        raise InputError(
            f"{where}: {text[:40]!r} is not a colour. Write one like #e6b422, or leave it empty."
        ) from None
