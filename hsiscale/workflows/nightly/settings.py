"""The config file of `nightly`."""

import difflib
import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from hsiscale.config import MAX_BYTES, composed, load_mapping, parse_flag, suggest
from hsiscale.engines import DEVICES, ENGINES
from hsiscale.errors import InputError
from hsiscale.formats.limits import LARGEST_TILE
from hsiscale.location import Location
from hsiscale.workflows.nightly.webhook import VARIABLE, Webhook


@dataclass(frozen=True)
class SiteSettings:
    """What can be set for all sites, and again for each."""

    model: Location
    parcels: Location | None = None
    parcel_field: str | None = None
    parcel_layer: str | None = None
    keep_cubes: bool = False
    tile: int | None = None
    any_resolution: bool = False
    wavelengths: Location | None = None
    variable: str | None = None
    band_axis: int | None = None
    pixel_size: float | None = None


@dataclass(frozen=True)
class Settings:
    inbox: Location
    archive: Location
    usual: SiteSettings
    sites: dict[str, SiteSettings]
    settle_seconds: float = 300
    stall_seconds: float = 1800
    lease_seconds: float = 60
    engine: str = "auto"
    workers: int | None = None
    device: str = "auto"
    webhook: Webhook | None = field(default=None, repr=False)

    def of_site(self, site: str) -> SiteSettings:
        return self.sites.get(composed(site), self.usual)


_SITE_KEYS = [each.name for each in fields(SiteSettings)]
_KEYS = [*_SITE_KEYS, *(each.name for each in fields(Settings) if each.name != "usual")]
_PATHS = ("inbox", "archive", "model", "parcels", "wavelengths")
_FLAGS = ("keep_cubes", "any_resolution")
_CHOICES = {"engine": ENGINES, "device": DEVICES}
_MONTH = 30 * 24 * 3600
_NUMBERS: dict[str, tuple[type, float, float]] = {
    "settle_seconds": (float, 0, 12 * _MONTH),
    "stall_seconds": (float, 1, _MONTH),
    "lease_seconds": (float, 1, 3600),
    "pixel_size": (float, 1e-6, 1e5),
    "workers": (int, 1, 100_000),
    "tile": (int, 1, LARGEST_TILE),
    "band_axis": (int, -3, 2),
}


def read_settings(file: Location) -> Settings:
    if not file.is_file():
        raise InputError(f"{file} is not a file. Name a YAML file with inbox, model and archive.")
    with file.open() as stream:
        given = load_mapping(stream.read(MAX_BYTES + 1), str(file), as_text=True)
    values = _values(given, _KEYS, file, str(file))
    for key in ("inbox", "model", "archive"):
        if values.get(key) is None:
            raise InputError(f"{file} lacks the key {key!r}. Add it.")
    values = {key: value for key, value in values.items() if value is not None}
    usual = {key: values.pop(key) for key in _SITE_KEYS if key in values}
    sites = {}
    for site, own in _mapping(values.pop("sites", {}), f"{file}, under sites,").items():
        where = f"{file}, for the site {site},"
        # An empty value brings back the built-in default, so that one site can go without parcels.
        merged = usual | _values(_mapping(own or {}, where), _SITE_KEYS, file, where)
        if merged["model"] is None:
            raise InputError(f"{where} needs one value for model. Give it, or remove the line.")
        sites[site] = SiteSettings(**{k: value for k, value in merged.items() if value is not None})
    if "webhook" in values:
        values["webhook"] = Webhook.of(values["webhook"], f"The webhook in {file}")
    elif url := os.environ.get(VARIABLE):
        values["webhook"] = Webhook.of(url, VARIABLE)
    return Settings(usual=SiteSettings(**usual), sites=sites, **values)


def refuse_misspelt_sites(settings: Settings, found: Collection[str], known: list[str]) -> None:
    """A misspelt site would get the wrong model. One that has not been flown yet is no mistake."""
    unlisted = {site.casefold(): site for site in found if site not in settings.sites}
    for site in settings.sites.keys() - {*found, *known}:
        for close in difflib.get_close_matches(site.casefold(), unlisted, cutoff=0.8):
            if close == site.casefold() or _unnumbered(close) != _unnumbered(site.casefold()):
                raise InputError(
                    f"The config has the site {site!r}, which {settings.inbox} has not. Did you "
                    f"mean {unlisted[close]}? If both are sites, list both under sites."
                )


def _unnumbered(site: str) -> str:
    return re.sub(r"\d+|(?<=[-_ ])\w$", "#", site)


def _mapping(value: Any, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{where} holds no settings. Write `key: value` lines, indented.")
    return {composed(str(key)): each for key, each in value.items()}


def _values(given: dict[str, Any], keys: list[str], file: Location, where: str) -> dict[str, Any]:
    values = {}
    for spelt, value in given.items():
        if (key := spelt.replace("-", "_")) not in keys:
            # A mistyped line can make a secret part of its key.
            shown = re.split(r"[^\w -]", spelt)[0]
            raise InputError(f"{where} has the unknown key {shown!r}. {suggest(shown, keys)}")
        if key in values:
            raise InputError(f"{where} gives {key} twice. Remove one.")
        if value is None or key == "sites":
            values[key] = value
        elif isinstance(value, list | dict) or not str(value).strip():
            raise InputError(f"{where} needs one value for {key}. Give it, or remove the line.")
        else:
            values[key] = _parsed(key, str(value).strip(), file, f"{where} sets {key} to")
    return values


def _parsed(key: str, text: str, file: Location, said: str) -> Any:
    if key in _PATHS:
        if "://" in text and not re.match(r"s3://[^/@:]+(/|$)", text):
            raise InputError(f"{said} a URL. Give a local path, or s3://bucket/key with no keys.")
        absolute = "://" in text or Path(os.path.expanduser(text)).is_absolute()  # noqa: PTH111
        return Location.of(text if absolute else f"{file.parent}/{text}")
    if key in _FLAGS:
        return parse_flag(text, said)
    if key in _CHOICES and text not in _CHOICES[key]:
        raise InputError(f"{said} {text!r}. {suggest(text, _CHOICES[key])}")
    if key in _NUMBERS:
        kind, least, most = _NUMBERS[key]
        try:
            if least <= (number := kind(text)) <= most:
                return number
        except ValueError:
            pass
        whole = "whole " if kind is int else ""
        raise InputError(f"{said} {text!r}. Give a {whole}number from {least} to {most}.")
    return text
