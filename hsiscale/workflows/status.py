"""`status`: the state of every strip in an archive, with what needs a person first."""

from dataclasses import replace
from typing import Any

from hsiscale.location import Location, PathLike
from hsiscale.store.archive import Archive, FlightRecord
from hsiscale.store.lease import is_held
from hsiscale.store.runs import Runs, read_if_whole

Row = dict[str, Any]
_ORDER = ("failed", "review", "running", "waiting", "done")
_MOST_LINES = 30
_WHAT_NEXT = {
    True: "The next run tries it again.",
    False: "It is tried again when its files, model or settings change, or with --redo.",
}


def status(archive: PathLike) -> list[Row]:
    """A row for each strip, with `flight`, `state`, `result`, `error`, `review` and more."""
    opened = Archive.open(Location.of(archive), forgiving=True)
    records = opened.records()
    if any(each.state == "running" for each in records) and not is_held(Runs(opened.location).lock):
        # Their run was killed, and the next one continues them.
        records = [replace(r, state="waiting") if r.state == "running" else r for r in records]
    rows = [row_of(opened, each) for each in records]
    return sorted(rows, key=lambda r: (_ORDER.index(_heading(r)), r["flight"], r["acquired"] or ""))


def row_of(archive: Archive, record: FlightRecord) -> Row:
    failure = record.work if record.state == "failed" else {}
    return {
        "flight": record.flight,
        "state": record.state,
        "result": record.result and archive.result_of(record).url,
        "error": record.error,
        "retried": failure.get("passing"),
        "log": (archive.location / failure["log"]).url if "log" in failure else None,
        "review": record.review,
        "reasons": list(record.reasons),
        "site": record.site,
        "acquired": record.acquired,
        "acquired_from": record.acquired_from,
        "updated": record.updated,
    }


def at_a_glance(archive: PathLike) -> str:
    """The last run, every strip that needs a person or isn't done, and last night's maps."""
    rows, runs = status(archive), Runs(Location.of(archive))
    lines, since = ["No run has been recorded."], ""
    if last := read_if_whole(runs.last_summary):
        since, outcome = last["started"], last["text"]
        if last["finished"] is None:
            outcome = "still running." if is_held(runs.lock) else "killed before it had finished."
        lines = [f"Last run, begun {since}: {outcome}", f"Its log: {last['log']}"]
    for heading in _ORDER:
        chosen = [row for row in rows if _heading(row) == heading]
        if not chosen:
            continue
        lines += ["", f"{heading.capitalize()}: {len(chosen)}"]
        shown = sorted(chosen, key=lambda row: row["updated"] < since)
        if heading == "done":
            shown = [row for row in shown if row["updated"] >= since]
        if heading != "failed":
            shown = shown[:_MOST_LINES]
        lines += [_line(row) for row in shown]
        if rest := len(chosen) - len(shown):
            lines.append(f"  ({rest} not shown: --json lists all)")
    return "\n".join(lines)


def _heading(row: Row) -> str:
    state: str = row["state"]
    return "review" if state == "done" and row["review"] else state


def _line(row: Row) -> str:
    date = f" ({row['acquired'][:10]}, from the {row['acquired_from']})" if row["acquired"] else ""
    log = row["log"] and f"Its log: {row['log']}"
    details = [row["error"], _WHAT_NEXT.get(row["retried"]), log]
    details += ["; ".join(row["reasons"]), row["result"]]
    return "\n      ".join([f"  {row['flight']}{date}", *filter(None, details)])
