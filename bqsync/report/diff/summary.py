"""What the terminal, Markdown and the page all say about a diff."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from bqsync.model.diff import Change, Counts, Diff, Row, TableDiff
from bqsync.model.proof import Verdict
from bqsync.model.times import instant_text, to_ms
from bqsync.model.words import counted, listed
from bqsync.report.sync.summary import spending
from bqsync.report.text import one_line, shortened

TITLES = {
    Verdict.EQUAL: "Equal",
    Verdict.DIFFERENT: "Different",
    Verdict.NOT_CHECKED: "Not checked",
}
LEGEND = "- is the source's row, and + the destination's"
_NAMES_SHOWN = 8


@dataclass(frozen=True, slots=True)
class Line:
    """One side's version of a row. Each cell is its text, and whether it differs."""

    sign: str
    count: int
    cells: list[tuple[str, bool]]
    starts_row: bool

    @property
    def mark(self) -> str:
        return f"{self.sign}{self.count:,}" if self.count > 1 else self.sign


@dataclass(frozen=True, slots=True)
class Sample:
    """The first differences of a table, and a note on what they leave out."""

    columns: list[str]
    lines: list[Line]
    note: str


def counts_text(counts: Counts) -> str:
    """Spell the counts.

    >>> counts_text(Counts(1, 0, 1200, exact=False))
    'at least 1,200 changed, at least 1 only in the source'
    """
    parts = {
        "changed": counts.changed,
        "only in the source": counts.only_source,
        "only in the destination": counts.only_destination,
    }
    least = "" if counts.exact else "at least "
    found = [f"{least}{number:,} {what}" for what, number in parts.items() if number]
    return ", ".join(found) or f"no row differs{'' if counts.exact else ' in what was checked'}"


def headline(diff: Diff) -> str:
    verdicts = [table.verdict for table in diff.tables]
    tables = ", ".join(f"{verdicts.count(v):,} {v}" for v in Verdict if v in verdicts)
    rows = counts_text(diff.counts)
    return (
        f"{rows} ({counted(len(verdicts), 'table')}: {tables})" if diff.pairs and tables else rows
    )


def table_text(table: TableDiff) -> str:
    if table.problem:
        return table.problem
    ours, theirs = table.compared
    key = f"by the key {', '.join(table.key)}" if table.key else "with no key"
    return f"{counts_text(table.counts)}; compared {ours:,} with {counted(theirs, 'row')}, {key}"


def table_warnings(table: TableDiff) -> Iterator[str]:
    yield from table.warnings
    for side, number in zip(("source", "destination"), table.duplicate_keys, strict=True):
        if number:
            yield f"the key is not unique in the {side}: {counted(number, 'value')} repeated"
    if not table.counts.exact:
        yield (
            "so many rows differ that only a sample was followed, and the counts are lower "
            "bounds; a higher --limit follows more"
        )
    if table.hidden and table.rows:
        yield f"hidden: {listed(table.hidden, _NAMES_SHOWN)}; --show-protected shows the values"


def shares(table: TableDiff) -> list[tuple[str, int, float]]:
    """Return each changed column with its rows and their share, the most frequent first."""
    ordered = sorted(table.changed_columns.items(), key=lambda item: -item[1])
    return [(name, rows, rows / table.examined) for name, rows in ordered]


def shares_title(table: TableDiff) -> str:
    is_all = table.counts.exact and table.examined == table.counts.changed
    return f"Share of {'' if is_all else 'a sample of '}{counted(table.examined, 'changed row')}"


def sample(table: TableDiff, *, rows: int, columns: int, width: int) -> Sample:
    """Return so many differences, some of each kind, with the key and changed columns first."""
    by_kind = [[row for row in table.rows if row.change is kind] for kind in Change]
    turns = sorted((turn, id(row)) for each in by_kind for turn, row in enumerate(each))
    chosen = {identity for _, identity in turns[:rows]}
    shown = [row for row in table.rows if id(row) in chosen]
    first = dict.fromkeys([*table.key, *(name for row in shown for name in row.columns)])
    kept = {*first, *list(first | dict.fromkeys(table.columns))[:columns]}
    names = [*table.key, *(name for name in table.columns if name in kept - {*table.key})]

    def cells(values: Row, changed: tuple[str, ...]) -> list[tuple[str, bool]]:
        return [(shortened(value_text(values[name]), width), name in changed) for name in names]

    lines = [
        Line(sign, row.count, cells(values, row.columns), sign == "-" or row.source is None)
        for row in shown
        for sign, values in (("-", row.source), ("+", row.destination))
        if values is not None
    ]
    notes = [LEGEND]
    if (number := sum(row.count for row in shown)) < table.counts.total:
        notes.append(f"{number:,} of {table.counts.total:,} shown; --out lists up to --limit")
    if left_out := len(table.columns) - len(names):
        notes.append(f"{counted(left_out, 'column')} not shown")
    return Sample(names, lines, "; ".join(notes))


def value_text(value: object) -> str:
    """Spell a value on one line. A text that could be taken for another is quoted."""
    if value is None:
        return "NULL"
    if isinstance(value, str) and value == value.strip() and value not in ("", "NULL"):
        return one_line(value)
    return one_line(json.dumps(value, ensure_ascii=False))


def facts(diff: Diff) -> dict[str, str]:
    instant = {"As of": instant_text(to_ms(diff.as_of))} if diff.as_of else {}
    return instant | {"Cost": spending(diff.cost, moves=False)}
