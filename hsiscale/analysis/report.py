"""A report as one HTML file, which needs no other file and no network."""

import base64
import functools
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import jinja2

from hsiscale.analysis.area_text import date_text, hectares_text, percent
from hsiscale.analysis.report_sections import CONFIDENCE_COLORS
from hsiscale.store.files import SIGNATURE
from hsiscale.version import __version__


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"hectares": hectares_text, "percent": percent, "day": date_text}
    style, script, page = (
        files(__package__).joinpath(f"report.{kind}").read_text("utf-8")
        for kind in ("css", "js", "html")
    )
    # The page lets a browser run this one script, and fetch nothing.
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    fixed = {"style": style, "script": script, "script_digest": digest, "ramp": CONFIDENCE_COLORS}
    return environment.from_string(page, {**fixed, "signature": f"{SIGNATURE} {__version__}"})


def render_report(
    title: str,
    sites: Sequence[dict[str, Any]],
    status: dict[str, Any] | None = None,
    notes: Sequence[str] = (),
    credit: str = "",
) -> bytes:
    page = _template().render(title=title, sites=sites, status=status, notes=notes, credit=credit)
    return page.encode(errors="replace")  # a file's name may be no valid text
