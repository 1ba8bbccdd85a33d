"""What a run did, for its log, for `status` and for the webhook."""

import html
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from hsiscale.errors import HsiscaleError
from hsiscale.store.archive import Archive, FlightRecord, now
from hsiscale.workflows.status import Row, row_of

# Chat services refuse long messages.
_MOST_IN_A_MESSAGE = 20


@dataclass
class Summary:
    """`done` is what this run published. `failed` and `waiting` take in earlier nights too."""

    archive: str
    started: str = field(default_factory=now)
    finished: str | None = None
    log: str | None = None
    error: str | None = None
    stood_back: bool = False
    unchanged: int = 0
    done: list[Row] = field(default_factory=list)
    failed: list[Row] = field(default_factory=list)
    waiting: list[Row] = field(default_factory=list)

    def add_published(self, archive: Archive, record: FlightRecord) -> None:
        self.done.append(row_of(archive, record))

    def add_pending(self, archive: Archive, records: Iterable[FlightRecord]) -> None:
        for record in records:
            if record.state in ("failed", "waiting"):
                getattr(self, record.state).append(row_of(archive, record))

    def end(self, error: BaseException | None = None) -> None:
        self.finished = now()
        if isinstance(error, HsiscaleError | OSError):
            self.error = str(error)
        elif error is not None:
            stopped = isinstance(error, KeyboardInterrupt)
            self.error = "It was stopped." if stopped else f"It met a bug ({type(error).__name__})."

    @property
    def review(self) -> list[Row]:
        return [each for each in self.done if each["review"]]

    @property
    def text(self) -> str:
        if self.stood_back:
            return f"Another run is working on {self.archive}, so this one did nothing."
        counts = (
            f"{len(self.failed)} failed, {len(self.done)} published ({len(self.review)} for "
            f"review), {len(self.waiting)} waiting, {self.unchanged} unchanged."
        )
        return f"The run ended early, with {counts} {self.error}" if self.error else counts

    def as_json(self) -> dict[str, Any]:
        return {"text": self.text, **asdict(self), "review": self.review}

    def as_message(self) -> dict[str, Any]:
        """With a `text` that a chat can show, in which no name becomes a link or a mention."""
        lines = [f"Failed: {each['flight']}: {each['error']}" for each in self.failed]
        lines += [f"Review: {each['flight']}: {'; '.join(each['reasons'])}" for each in self.review]
        if (more := len(lines) - _MOST_IN_A_MESSAGE) > 0:
            lines[_MOST_IN_A_MESSAGE:] = [f"And {more} more."]
        text = "\n".join([f"hsiscale nightly, {self.archive}: {self.text}", *lines])
        return self.as_json() | {"text": html.escape(text, quote=False)}
