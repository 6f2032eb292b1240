"""A diff for people: in the terminal, as Markdown and as a page."""

import re
from collections.abc import Iterator, Sequence

from rich.cells import cell_len
from rich.console import Console

from bqsync.model.diff import Diff, TableDiff
from bqsync.model.proof import Verdict
from bqsync.report.diff import summary
from bqsync.report.pages import render_page
from bqsync.report.sync.terminal import TerminalText
from bqsync.report.text import code_span

_STYLES = {Verdict.EQUAL: "green", Verdict.DIFFERENT: "red", Verdict.NOT_CHECKED: "yellow"}
_TONES = {Verdict.EQUAL: "good", Verdict.DIFFERENT: "bad", Verdict.NOT_CHECKED: "warn"}
_SIGNS = {"-": "red", "+": "green"}
_SHARES_SHOWN = 12
# GitHub takes 65,536 characters in a comment.
_MARKDOWN_CHARACTERS = 60_000


def show_diff(diff: Diff, console: Console) -> None:
    """Print each table, the worst last, and then the verdict on the whole."""
    page = TerminalText(console)
    for table in _ordered(diff):
        verdict = f"{table.verdict:<12}", _STYLES[table.verdict]
        page.line(verdict, (f"{table.source} -> {table.destination}", "bold"))
        for text in (summary.table_text(table), *table.differences):
            page.prose(text, 2)
        page.warnings(summary.table_warnings(table), 2)
        if table.examined:
            page.gap()
            page.prose(summary.shares_title(table), 2, "dim")
            shares = summary.shares(table)[:_SHARES_SHOWN]
            grid = [
                [(n, ""), (f"{share:6.1%}", ""), (f"{rows:,}", "")] for n, rows, share in shares
            ]
            _show_grid(page, grid)
        if table.rows:
            page.gap()
            _show_sample(page, summary.sample(table, rows=6, columns=6, width=32))
        page.gap()
    page.warnings(diff.warnings)
    page.prose(
        f"{summary.TITLES[diff.verdict]}: {summary.headline(diff)}", 0, _STYLES[diff.verdict]
    )
    page.prose(summary.facts(diff)["Cost"])
    page.show()


def _show_sample(page: TerminalText, sample: summary.Sample) -> None:
    """Brackets mark the differing cells, since a pipe has no colours."""
    grid = [[("", ""), *((name, "dim") for name in sample.columns)]]
    for line in sample.lines:
        style = _SIGNS[line.sign]
        cells = ((f"[{t}]", f"bold {style}") if differs else (t, "") for t, differs in line.cells)
        grid.append([(line.mark, style), *cells])
    _show_grid(page, grid)
    page.prose(f"({sample.note})", 2, "dim")


def _show_grid(page: TerminalText, grid: Sequence[Sequence[tuple[str, str]]]) -> None:
    widths = [max(cell_len(text) for text, _ in column) for column in zip(*grid, strict=True)]
    for row in grid:
        padded = zip(row, [*widths[:-1], 0], strict=True)
        page.line(
            *((f"  {text}{' ' * (w - cell_len(text))}", style) for (text, style), w in padded)
        )


def diff_markdown(diff: Diff) -> str:
    """Return a comment for a pull request. Every name and value is in a code span."""
    parts = [f"### bqsync diff: {summary.TITLES[diff.verdict].lower()}", summary.headline(diff)]
    parts += (f"Warning: {code_span(text)}" for text in diff.warnings)
    unequal = [table for table in reversed(_ordered(diff)) if table.verdict is not Verdict.EQUAL]
    noted = [
        t for t in diff.tables if t.verdict is Verdict.EQUAL and any(summary.table_warnings(t))
    ]
    tables = [*unequal, *noted]
    for number, table in enumerate(tables):
        section = "\n\n".join(_section(table))
        if sum(map(len, parts)) + len(section) > _MARKDOWN_CHARACTERS:
            parts.append(f"Left out for length: {len(tables) - number:,} more.")
            break
        parts.append(section)
    parts.append(
        ". ".join(f"{name}: {code_span(text)}" for name, text in summary.facts(diff).items())
    )
    return "\n\n".join(parts) + "\n"


def _section(table: TableDiff) -> Iterator[str]:
    yield f"#### {code_span(table.source)} → {code_span(table.destination)}: {table.verdict}"
    notes = (summary.table_text(table), *table.differences, *summary.table_warnings(table))
    # A sentence with a name that Markdown could read is set as code.
    yield "\n".join(f"- {n if re.fullmatch('[A-Za-z0-9 ,;]+', n) else code_span(n)}" for n in notes)
    if table.examined:
        shares = summary.shares(table)[:_SHARES_SHOWN]
        rows = [[_cell(name), f"{share:.1%}", f"{rows:,}"] for name, rows, share in shares]
        yield _table(["Column", summary.shares_title(table), "Rows"], rows)
    if table.rows:
        sample = summary.sample(table, rows=10, columns=10, width=60)
        rows = [
            [_cell(line.mark), *(f"**{_cell(t)}**" if bold else _cell(t) for t, bold in line.cells)]
            for line in sample.lines
        ]
        yield _table(["", *map(_cell, sample.columns)], rows)
        yield f"({sample.note})"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _cell(text: str) -> str:
    """A bar ends a cell even in a code span. Some parsers count the backslashes before it."""
    return re.sub(r"(\\*)\|", r"\1\1\\|", code_span(text))


def diff_page(diff: Diff) -> str:
    tables = [
        {
            "table": table,
            "tone": _TONES[table.verdict],
            "text": summary.table_text(table),
            "warnings": list(summary.table_warnings(table)),
            "shares": summary.shares(table),
            "shares_title": summary.shares_title(table),
            "sample": summary.sample(table, rows=200, columns=40, width=300),
        }
        for table in sorted(diff.tables, key=lambda t: -list(Verdict).index(t.verdict))
    ]
    return render_page(
        "diff.html",
        command="diff",
        title=summary.TITLES[diff.verdict],
        tone=_TONES[diff.verdict],
        counts=summary.headline(diff),
        facts=summary.facts(diff),
        warnings=diff.warnings,
        tables=tables,
    )


def _ordered(diff: Diff) -> list[TableDiff]:
    return sorted(diff.tables, key=lambda table: list(Verdict).index(table.verdict))
