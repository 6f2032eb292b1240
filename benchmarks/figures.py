"""What is read from a measured run, and how it is printed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from measuring import Run


@dataclass(frozen=True, kw_only=True)
class Result:
    """`rewritten` holds the size of each destination partition whose modified time moved.

    `priced_bytes` is what a plan, made just before the run, said would move.
    """

    run: Run
    rewritten: Sequence[int]
    faults: Sequence[str]
    source_bytes: int
    priced_bytes: int | None = None

    @property
    def verdict(self) -> str:
        if self.faults:
            more = f", and {len(self.faults) - 1:,} more" if self.faults[1:] else ""
            return f"WRONG: {self.faults[0]}{more}"
        return f"right, but exit {self.run.exit_code}" if self.run.exit_code else "right"


FIGURES: dict[str, Callable[[Result], float | None]] = {
    "Time, s": lambda result: result.run.seconds,
    "API calls": lambda result: result.run.calls,
    "Writes": lambda result: result.run.writes,
    "Jobs": lambda result: result.run.jobs,
    "Jobs in a row": lambda result: result.run.jobs_in_a_row,
    "Table bytes scanned": lambda result: result.run.usage["table_bytes_scanned"],
    "Scanned / source bytes": lambda result: _share(
        result.run.usage["table_bytes_scanned"], result.source_bytes
    ),
    "Billed, MiB": lambda result: round(result.run.usage["bytes_billed"] / 2**20),
    "Bytes moved": lambda result: result.run.usage["bytes_moved"],
    "File bytes": lambda result: result.run.usage["file_bytes_copied"],
    "File bytes / priced": lambda result: _share(
        result.run.usage["file_bytes_copied"], result.priced_bytes
    ),
    "Partitions rewritten": lambda result: len(result.rewritten),
    "Bytes rewritten": lambda result: sum(result.rewritten),
    "Refusals": lambda result: result.run.refusals,
    "CPU, s": lambda result: result.run.cpu_seconds,
    "Peak memory, MB": lambda result: round(result.run.peak_bytes / 1e6),
    "Peak threads": lambda result: result.run.peak_threads,
    "Sandbox CPU, s": lambda result: result.run.sandbox_cpu_seconds,
}


def figure(name: str, result: Result | None) -> float | None:
    """A wrong result has no figures."""
    return FIGURES[name](result) if result and not result.faults else None


def number(value: float | None) -> str:
    if value is None:
        return ""
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:,.1f}" if value >= 3 else f"{value:.2f}"


def ratio(ours: float | None, theirs: float | None) -> str:
    if not ours or not theirs:
        return ""
    if (times := theirs / ours) < 2:
        return number(1 / times)
    return f"1/{times:,.0f}" if times >= 10 else f"1/{times:.1f}"


def _share(part: int, whole: int | None) -> float | None:
    return part / whole if whole else None
