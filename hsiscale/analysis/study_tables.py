"""A study's tables, as text in cells: the mean and standard deviation over each row's seeds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any

from hsiscale.analysis import published
from hsiscale.analysis.study_results import (
    AS_PUBLISHED,
    FIGURES,
    OURS,
    PROTOCOLS,
    Protocol,
    RunRecord,
    describe_settings,
)
from hsiscale.classes import ClassTable

_HEADS = "κ", "OA", "AA"
_PUBLISHED = "Published"
_NONE = "–"


@dataclass(frozen=True)
class StudyRow:
    """The runs of one configuration. `standard` is its recipe's own settings, if it is a recipe."""

    records: list[RunRecord]
    standard: dict[str, Any] | None
    compared: bool
    swept: bool

    @property
    def first(self) -> RunRecord:
        return self.records[0]

    @property
    def schedule(self) -> str:
        """How long it trained, and every setting that is not the recipe's own."""
        if self.standard is None:
            return "; ".join(dict.fromkeys(describe_settings(r.settings) for r in self.records))
        lengths = sorted({record.length or 0 for record in self.records})
        span = f"{lengths[0]}–{lengths[-1]}" if len(lengths) > 1 else lengths[0]
        changed = {k: v for k, v in self.first.settings.items() if v != self.standard[k]}
        if not self.compared:
            changed.pop("components", None)
        note = f" (set: {describe_settings(changed)})" if changed else ""
        return f"{span} {str(self.first.unit).removesuffix('s' * (span == 1))}{note}"


@dataclass(frozen=True)
class Table:
    """`groups` are headings over the columns, each with the number that it spans."""

    title: str
    note: str
    heads: Sequence[str]
    rows: list[list[str]]
    groups: Sequence[tuple[str, int]] = field(default=())

    def text(self) -> str:
        lines = [self.heads, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


@dataclass(frozen=True)
class StudyTables:
    """With `beside_published`, the test ground is the paper's, and its figures are shown too."""

    rows: list[StudyRow]
    classes: ClassTable
    beside_published: bool

    @property
    def protocols(self) -> Sequence[Protocol]:
        return PROTOCOLS if self.beside_published else (OURS,)

    @property
    def compared(self) -> list[StudyRow]:
        return [row for row in self.rows if row.compared]

    def all(self) -> list[Table]:
        tables = [self.accuracy((OURS,))]
        if self.beside_published:
            tables = [self.accuracy((AS_PUBLISHED, OURS), quoting=True), self._other_protocols()]
        return [
            each for each in (*tables, self._costs(), self._sweep(), self._classes()) if each.rows
        ]

    def accuracy(self, protocols: Sequence[Protocol], *, quoting: bool = False) -> Table:
        rows = []
        for row in self.compared:
            quoted = published.ACCURACY.get(row.first.recipe, [(None, None)] * 3)
            rows.append(
                [row.first.label]
                + [_plus_minus(mean, spread, ".4f") for mean, spread in quoted if quoting]
                + self._figures(row, protocols)
                + [str(len(row.records)), row.schedule]
            )
        titles = [_PUBLISHED] * quoting + [each.title for each in protocols]
        return Table(
            "Accuracy",
            "Mean ± standard deviation over the runs. " + self._divisors(protocols),
            ["recipe", *_HEADS * len(titles), "runs", "schedule"],
            rows,
            [("", 1), *((title, 3) for title in titles), ("", 2)] if quoting else (),
        )

    def _other_protocols(self) -> Table:
        others = [each for each in PROTOCOLS if each not in (AS_PUBLISHED, OURS)]
        return Table(
            "Accuracy, scored the two other ways",
            "These show how much of the difference is due to padding, and how much to context.",
            ["recipe", *_HEADS * len(others)],
            [[row.first.label, *self._figures(row, others)] for row in self.compared],
            [("", 1), *((each.title, 3) for each in others)],
        )

    def _costs(self) -> Table:
        heads = ["parameters", "peak memory", "training", "inference"]
        rows = [
            [
                row.first.label,
                _count(row.first.parameters),
                _spread((each.peak_memory_bytes / 1e9 for each in row.records), ".2f", " GB"),
                _spread((each.train_seconds for each in row.records), ".1f", " s"),
                _spread((each.inference_seconds for each in row.records), ".2f", " s"),
                _spread((each.train_cpu_seconds for each in row.records), ".1f", " s"),
                *(
                    published.COSTS.get(row.first.recipe, [_NONE] * 4)
                    if self.beside_published
                    else ()
                ),
            ]
            for row in self.compared
        ]
        note = (
            "Each run has a process of its own. Memory is that process's, or the GPU's for a "
            "network on one. Inference is reading and mapping the patches that hold test ground, "
            "one by one. CPU time includes setting up."
        )
        own = ["recipe", *heads, "training CPU time"]
        if not self.beside_published:
            return Table("Cost", note, own, rows)
        note += " The published times are on a T4, and the transformer's on an RTX 2080 Ti."
        return Table("Cost", note, own + heads, rows, [("", 1), ("Here", 5), (_PUBLISHED, 4)])

    def _sweep(self) -> Table:
        protocols = (AS_PUBLISHED, OURS) if self.beside_published else (OURS,)
        swept = {row.first.settings["components"]: row for row in self.rows if row.swept}
        rows = []
        for count, row in sorted(swept.items()):
            quoted = published.SWEEP.get(count, [None] * 3) if self.beside_published else ()
            rows.append(
                [str(count), _count(row.first.parameters)]
                + [_plus_minus(each, None, ".4f") for each in quoted]
                + self._figures(row, protocols)
                + [str(len(row.records)), row.schedule]
            )
        titles = [_PUBLISHED] * self.beside_published + [each.title for each in protocols]
        return Table(
            "Number of components",
            "pca-fusion, with k principal components in its spatial tunnel.",
            ["k", "parameters", *_HEADS * len(titles), "runs", "schedule"],
            rows,
            [("", 2), *((title, 3) for title in titles), ("", 2)] if self.beside_published else (),
        )

    def _classes(self) -> Table:
        by_row = [[r.scores(self.classes)["classes"] for r in row.records] for row in self.compared]
        rows = [
            [f"{each['id']} {each['name']}", f"{each['pixels']:,}"]
            + [_spread((100 * run[index]["recall"] for run in runs), ".1f") for runs in by_row]
            for index, each in enumerate(by_row[0][0])
            if each["pixels"]
        ]
        heads = ["class", "test pixels", *(row.first.label for row in self.compared)]
        return Table("Accuracy of each class", "Recall, in percent.", heads, rows)

    def _figures(self, row: StudyRow, protocols: Sequence[Protocol]) -> list[str]:
        scored = [[each.scores(self.classes, way) for each in row.records] for way in protocols]
        return [_spread((run[key] for run in runs), ".4f") for runs in scored for key in FIGURES]

    def _divisors(self, protocols: Sequence[Protocol]) -> str:
        sentences = []
        for protocol in protocols:
            figures = self.rows[0].first.scores(self.classes, protocol)
            start = f"{protocol.title}: " if len(protocols) > 1 else ""
            sentences.append(
                f"{start}{figures['pixels']:,} pixels are scored, and AA is the mean recall of the "
                f"{figures['classes_scored']} classes among them."
            )
        return " ".join(sentences)


def _spread(values: Iterable[float | None], style: str, unit: str = "") -> str:
    known = [each for each in values if each is not None]
    if not known:
        return _NONE
    return _plus_minus(fmean(known), stdev(known) if len(known) > 1 else None, style) + unit


def _plus_minus(mean: float | None, deviation: float | None, style: str) -> str:
    return (
        " ± ".join(format(each, style) for each in (mean, deviation) if each is not None) or _NONE
    )


def _count(parameters: int | None) -> str:
    if parameters is None:
        return _NONE
    return f"{parameters / 1e6:.1f}M" if parameters >= 1e6 else f"{parameters / 1e3:.1f}K"
