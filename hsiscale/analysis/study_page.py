"""A study as one HTML file, which needs no other file and no network."""

import base64
import io
from dataclasses import dataclass
from importlib.resources import files

import jinja2
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hsiscale.analysis.study_results import RunRecord
from hsiscale.analysis.study_tables import StudyRow, StudyTables
from hsiscale.version import __version__

_CURVES = {"loss": ("training", "#2a6fb0"), "validation_loss": ("validation", "#d9661f")}


@dataclass(frozen=True)
class Region:
    """`panels` holds PNG pictures of one piece of ground, by their captions."""

    title: str
    panels: dict[str, bytes]


def study_page(
    tables: StudyTables, regions: list[Region], cubes: list[str], test_ground: str
) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["inline"] = _inline
    template = files(__package__).joinpath("study_page.html").read_text("utf-8")
    return environment.from_string(template).render(
        tables=tables.all(),
        beside_published=tables.beside_published,
        has_transformer=any(row.first.recipe == "hsi-transunet" for row in tables.rows),
        classes=tables.classes,
        curves={row.first.label: _curves(row) for row in tables.rows if row.first.history},
        regions=regions,
        cubes=cubes,
        test_ground=test_ground,
        hardware=sorted({_hardware(each) for row in tables.rows for each in row.records}),
        version=__version__,
    )


def _hardware(record: RunRecord) -> str:
    return f"{record.cores} core{'s' * (record.cores > 1)}{' and a GPU' * (record.device != 'cpu')}"


def _inline(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def _curves(row: StudyRow) -> bytes:
    figure = Figure(figsize=(3.4, 2.5), layout="constrained")
    axes, unit = figure.subplots(), str(row.first.unit)
    for record in row.records:
        for key, (name, color) in _CURVES.items():
            if points := [(each[unit], each[key]) for each in record.history if key in each]:
                axes.plot(
                    *zip(*points, strict=True),
                    color=color,
                    linewidth=1,
                    marker="o" if len(points) == 1 else "",
                    label=name if record is row.first else None,
                )
    axes.update_datalim([(0, 0)])
    axes.set(xlabel=unit, ylabel="loss")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize="small")
    file = io.BytesIO()
    figure.savefig(file, dpi=150, format="png")
    return file.getvalue()
