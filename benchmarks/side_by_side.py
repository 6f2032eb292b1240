"""Run bqsync and the older tool (bqtools-json) on the same data, and print a table for each.

Each tool gets a fresh sandbox and its own defaults. Exits 1 if bqsync is wrong or misses a target.
"""

import argparse
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from measuring import LIKE_BIGQUERY, Conditions, Run, machine, markdown, measure
from sandbox_process import COMMAND, Cloud, sandbox
from warehouses import BY_DAY, SOURCE, Warehouse, day, small_tables, table, views

_EVENTS = f"{SOURCE}.sales.events"
# Within a region, the older tool compares partitions only in a table of over 5,000 rows.
_ROWS_A_PARTITION = 60


@dataclass(frozen=True, kw_only=True)
class Result:
    """`rewritten` holds the size of each destination partition whose modified time moved."""

    run: Run
    rewritten: Sequence[int]
    faults: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """With an `edit`, each tool first makes a copy of its own, which is not measured.

    `shares` gives the divisor of the older tool's figure that ours must not exceed.
    """

    title: str
    arrange: Callable[[Cloud, float], Warehouse]
    edit: Callable[[Cloud], None] | None = None
    shares: Mapping[str, int] = field(default_factory=dict)
    exactly: Mapping[str, int] = field(default_factory=dict)


FIGURES: dict[str, Callable[[Result], float]] = {
    "Time, s": lambda result: result.run.seconds,
    "API calls": lambda result: result.run.calls,
    "Writes": lambda result: result.run.writes,
    "Jobs": lambda result: result.run.jobs,
    "Table bytes scanned": lambda result: result.run.usage["table_bytes_scanned"],
    "Billed, MiB": lambda result: round(result.run.usage["bytes_billed"] / 2**20),
    "Bytes moved": lambda result: result.run.usage["bytes_moved"],
    "Partitions rewritten": lambda result: len(result.rewritten),
    "Bytes rewritten": lambda result: sum(result.rewritten),
    "Refusals": lambda result: result.run.refusals,
    "CPU, s": lambda result: result.run.cpu_seconds,
    "Peak memory, MB": lambda result: round(result.run.peak_bytes / 1e6),
    "Sandbox CPU, s": lambda result: result.run.sandbox_cpu_seconds,
}


def many_tables(cloud: Cloud, size: float, view_count: int = 0) -> Warehouse:
    names = [f"sales_{number}" for number in range(max(round(10 * size), 1))]
    warehouse = Warehouse(cloud, names).create()
    for dataset in (f"{SOURCE}.{name}" for name in names):
        cloud.create_tables([*small_tables(dataset, 100), *views(dataset, view_count)])
    return warehouse


def daily_events(cloud: Cloud, size: float, location: str = "US") -> Warehouse:
    warehouse = Warehouse(cloud, ["sales"], location).create()
    cloud.create_tables([table(_EVENTS, max(round(1000 * size), 10), _ROWS_A_PARTITION, **BY_DAY)])
    return warehouse


def ranged_events(cloud: Cloud, size: float, location: str = "US") -> Warehouse:
    warehouse, count = Warehouse(cloud, ["sales"], location).create(), max(round(500 * size), 10)
    bounds = {"start": 0, "end": count * _ROWS_A_PARTITION, "interval": _ROWS_A_PARTITION}
    by_range = {"field": "id", "range": bounds}
    cloud.create_tables([table(_EVENTS, count, _ROWS_A_PARTITION, rangePartitioning=by_range)])
    return warehouse


def edit_three_partitions(cloud: Cloud) -> None:
    """Neither rows nor bytes change in number. Both tools hash `updated_time` by default."""
    days = ", ".join(f"'{day(number)}'" for number in (0, 3, 7))
    changes = "amount = amount + 1, updated_time = CURRENT_TIMESTAMP()"
    cloud.query(
        SOURCE, f"UPDATE `{_EVENTS}` SET {changes} WHERE day IN ({days}) AND MOD(id, 5) = 0"
    )


SCENARIOS = {
    "unchanged": Scenario(
        title="Unchanged night: 1,000 tables in 10 datasets, a fifth of them partitioned",
        arrange=many_tables,
        edit=lambda _: None,
        shares={"API calls": 10, "Time, s": 3},
        exactly={"Table bytes scanned": 0, "Writes": 0},
    ),
    "usual": Scenario(
        title="Usual night: 3 of a table's 1,000 daily partitions edited in place",
        arrange=daily_events,
        edit=edit_three_partitions,
        shares={"Table bytes scanned": 100},
        exactly={"Partitions rewritten": 3},
    ),
    "regions": Scenario(
        title="First copy of that table, from the US to the EU",
        arrange=partial(daily_events, location="EU"),
        shares={"Jobs": 100, "Time, s": 5},
    ),
    "ranges": Scenario(
        title="3 of 500 integer-range partitions edited",
        arrange=ranged_events,
        edit=edit_three_partitions,
        shares={"Bytes moved": 100},
    ),
    "ranges-far": Scenario(
        title="The same edit, from the US to the EU",
        arrange=partial(ranged_events, location="EU"),
        edit=edit_three_partitions,
        exactly={"Partitions rewritten": 3},
    ),
    "first": Scenario(
        title="First copy of 10 datasets with 100 tables and 30 views each",
        arrange=partial(many_tables, view_count=30),
        shares={"Time, s": 2},
        exactly={"Refusals": 0},
    ),
}


def play(scenario: Scenario, tool: Sequence, size: float, conditions: Conditions) -> Result:
    with sandbox() as url:
        cloud = Cloud(url)
        warehouse = scenario.arrange(cloud, size)
        command = [*tool, *warehouse.arguments]
        if scenario.edit:
            first = measure(cloud, command, Conditions())
            if fault := next(warehouse.faults(), None):
                sys.exit(f"{first.log}\nThe copy to start from is wrong: {fault}")
            scenario.edit(cloud)
        before = warehouse.destination_partitions()
        run = measure(cloud, command, conditions)
        after = warehouse.destination_partitions()
        result = Result(
            run=run,
            rewritten=[held[0] for key, held in after.items() if before.get(key) != held],
            faults=list(warehouse.faults()),
        )
    if run.exit_code or result.faults:
        print(f"{run.log[-1000:]}\nIt exited with {run.exit_code}.", file=sys.stderr)
    return result


def compare(scenario: Scenario, *, ours: Result, theirs: Result | None) -> tuple[str, bool]:
    """Return the table, and whether bqsync was right and met every target that can be judged."""
    good = not ours.faults and not ours.run.exit_code
    rows = [["Result", _verdict(ours), _verdict(theirs), "", ""]]
    for name, read in FIGURES.items():
        our, their = (read(r) if r and not r.faults else None for r in (ours, theirs))
        target, met = "", None
        if name in scenario.exactly:
            target, met = str(scenario.exactly[name]), our == scenario.exactly[name]
        elif divisor := scenario.shares.get(name):
            target = f"at most 1/{divisor}"
            met = None if our is None or their is None else our * divisor <= their
        good = good and met is not False
        if target or our or their:
            judged = {True: f"{target}: met", False: f"{target}: MISSED", None: target}[met]
            rows.append([name, _number(our), _number(their), _ratio(our, their), judged])
    return markdown(["", "bqsync", "older tool", "ratio", "target"], rows), good


def _verdict(result: Result | None) -> str:
    if result is None:
        return ""
    if result.faults:
        more = f", and {len(result.faults) - 1:,} more" if result.faults[1:] else ""
        return f"WRONG: {result.faults[0]}{more}"
    return f"right, but exit {result.run.exit_code}" if result.run.exit_code else "right"


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:,.1f}"


def _ratio(ours: float | None, theirs: float | None) -> str:
    if not ours or not theirs:
        return ""
    if (times := theirs / ours) < 2:
        return f"{1 / times:.2f}"
    return f"1/{times:,.0f}" if times >= 10 else f"1/{times:.1f}"


def main(names: Sequence[str], size: float, older_python: str | None) -> bool:
    older = [older_python, Path(__file__).with_name("older_tool.py")]
    print(f"{machine()}. Size factor {size:g}; the titles and targets are for 1.")
    passed = []
    for scenario in (SCENARIOS[name] for name in names):
        print(f"\n### {scenario.title}\n", flush=True)
        ours = play(scenario, [COMMAND, "sync"], size, LIKE_BIGQUERY)
        theirs = play(scenario, older, size, LIKE_BIGQUERY) if older_python else None
        if theirs and theirs.faults and theirs.run.refusals:
            print(
                f"Under the limits, the older tool met {theirs.run.refusals:,} refusals, exited "
                f"with {theirs.run.exit_code} and was {_verdict(theirs)}. Its figures below are "
                "from a run with the limits off; bqsync's are with them on.\n"
            )
            theirs = play(scenario, older, size, replace(LIKE_BIGQUERY, limits=False))
        text, good = compare(scenario, ours=ours, theirs=theirs)
        print(text, flush=True)
        passed.append(good)
    return all(passed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=SCENARIOS, help="may be repeated")
    parser.add_argument("--size", type=float, default=1, help="0.1 makes a tenth of the data")
    parser.add_argument("--older", metavar="PYTHON", help="an interpreter with bqtools-json")
    options = parser.parse_args()
    sys.exit(not main(options.only or list(SCENARIOS), options.size, options.older))
