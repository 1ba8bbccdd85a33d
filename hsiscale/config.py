"""Reading the YAML files that users type."""

import difflib
import unicodedata
from collections.abc import Iterable
from datetime import date, datetime
from typing import Any

import yaml

from hsiscale.errors import InputError

MAX_BYTES = 1 << 20


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        """PyYAML lets the last of two equal keys win, which hides a mistake."""
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    None, None, f"{key.value} is given twice", key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


class _TextLoader(_Loader):
    """To YAML, a folder named 007 is the number 7, and one named NO is false."""


for _kind in ("bool", "int", "float", "timestamp"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_kind}", yaml.SafeLoader.construct_yaml_str)  # type: ignore[type-var]


def load_mapping(text: bytes, file_name: str, as_text: bool = False) -> dict[str, Any]:
    """With `as_text`, keys and values stay as they were typed."""
    if len(text) > MAX_BYTES:
        raise InputError(f"{file_name} is over the limit of 1 MiB for settings. Check the path.")
    try:
        fields = yaml.load(text, _TextLoader if as_text else _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{file_name}{line} is not valid YAML: {_cause(error)}.") from None
    except yaml.reader.ReaderError:
        raise InputError(f"{file_name} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file_name} is not valid YAML: {error}.") from None
    if not isinstance(fields, dict | None):
        raise InputError(f"{file_name} holds no settings. Write one `key: value` on each line.")
    return {str(key): value for key, value in (fields or {}).items()}


def _cause(error: yaml.MarkedYAMLError) -> str:
    """PyYAML's own words don't help with what an editor doesn't show."""
    text = (error.problem_mark and error.problem_mark.buffer) or ""
    if "\N{NO-BREAK SPACE}" in text:
        return f"{error.problem}. The file has no-break spaces: type them again as plain ones"
    if "'\\t'" in str(error.problem):
        return "it has a tab. Use spaces"
    if "escape" in str(error.problem):
        return "it has a backslash within double quotes. Leave the quotes out, or use /"
    return str(error.problem)


def parse_flag(text: str, said: str) -> bool:
    """`said` begins the message, as in "farm.yaml sets keep_cubes to"."""
    if text.lower() not in yaml.SafeLoader.bool_values:
        raise InputError(f"{said} {text!r}. Give true or false.")
    return yaml.SafeLoader.bool_values[text.lower()]


def composed(name: str) -> str:
    """macOS names a folder süd with a u and its dots apart, where a keyboard gives one letter."""
    return unicodedata.normalize("NFC", name)


def parse_day(day: str | date | None, flag: str) -> date | None:
    try:
        return None if day is None else datetime.fromisoformat(str(day).strip()).date()
    except ValueError:
        raise InputError(f"{flag} is {day!r}. Give a date such as 2024-06-30.") from None


def suggest(given: str, known: Iterable[str]) -> str:
    """The end of a message about a name that is not among `known`."""
    close = difflib.get_close_matches(given.lower(), known, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(known)}."
