"""The options that `diff` has beside those of a run."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bqsync.config import values
from bqsync.config.options import Topic, option, options_of
from bqsync.errors import UsageError
from bqsync.model.names import ObjectName


# fmt: off
@dataclass(frozen=True, kw_only=True)
class DiffOptions:
    """How rows are compared and listed. Each field is the option of the same name."""

    key: Sequence[str] = option(
        (), Topic.OPTIONS,
        "Pair rows into changes by these columns. Default: the primary key, or a dbt unique test.",
        "COLUMN,...", values.texts)
    ignore: Sequence[str] = option(
        (), Topic.OPTIONS, "Leave out these columns or nested fields.", "COLUMN,...", values.texts)
    where: str | None = option(
        None, Topic.OPTIONS, "Compare only the rows that meet this condition.", "SQL", str)
    tolerance: float | None = option(
        None, Topic.OPTIONS, "Numbers this close are equal. Needs a key.",
        "X", values.number, minimum=0)
    limit: int = option(
        1000, Topic.OUTPUT, "The most differences to list for each table. Default: 1000.",
        "N", values.integer, minimum=0, maximum=1_000_000)
    show_protected: bool = option(
        False, Topic.OUTPUT, "Show values that a tag, a data policy or a mask protects.")

    # fmt: on
    def problems(self) -> Iterator[str]:
        from bqsync.config.expressions import check_expression

        for name, each in options_of(DiffOptions).items():
            yield from each.range_problems(getattr(self, name))
        if self.tolerance is not None and not math.isfinite(self.tolerance):
            yield "--tolerance must be a finite number"
        if self.where is not None:
            try:
                check_expression("--where", self.where)
            except ValueError as error:
                yield str(error)


def named_tables(arguments: Sequence[str]) -> tuple[ObjectName, ObjectName] | None:
    """Return the two tables that the arguments name, or None if they are pairs of datasets.

    >>> [table.name for table in named_tables(["p.d.a", "p.d.b"])]
    ['a', 'b']
    """
    arguments = [arguments] if isinstance(arguments, str) else arguments
    if all("=" in text for text in arguments):
        return None
    if len(arguments) != 2 or any("=" in text for text in arguments):
        raise UsageError(
            "give two tables, each project.dataset.table, or pairs of datasets, each "
            "SOURCE=DESTINATION"
        )
    return ObjectName.parse(arguments[0]), ObjectName.parse(arguments[1])
