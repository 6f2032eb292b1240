"""Tables of plain text, with aligned columns."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from bqsync.report.text import one_line


@dataclass(frozen=True)
class Section:
    """A table with a title. With no rows, it shows `otherwise`, or else nothing."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[object]]
    otherwise: str = ""

    def lines(self, limit: int | None = None) -> Iterator[str]:
        if shown := self.rows[:limit]:
            yield from ("", self.title)
            yield from (f"  {line}" for line in grid(self.headings, shown))
            if more := len(self.rows) - len(shown):
                yield f"  and {more:,} more"
        elif self.otherwise:
            yield from ("", f"{self.title}: {self.otherwise}")


def grid(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    columns = []
    for values in zip(headings, *rows, strict=True):
        cells = [cell(value) for value in values]
        pad = str.rjust if any(isinstance(value, int | float) for value in values) else str.ljust
        width = max(map(len, cells))
        columns.append([pad(text, width) for text in cells])
    return ("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def cell(value: object) -> str:
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:,.6g}"
    return "-" if value is None else one_line(value)
