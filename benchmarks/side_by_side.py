"""Run bqsync, the older tool (bqtools-json) and another bqsync on the same data.

Prints a table for each scenario, and then one for all. Each tool gets a fresh sandbox and its own
defaults. Exits 1 if bqsync is wrong or misses a target.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from figures import FIGURES, Result, figure, number, ratio
from measuring import (
    DIFFERENCES_FOUND,
    LIKE_BIGQUERY,
    OWN_CODE,
    Conditions,
    machine,
    markdown,
    measure,
)
from sandbox_process import MEASURED, Cloud, sandbox
from scenarios import OVERWRITE, SCENARIOS, Night, Scenario
from warehouses import DESTINATION, SOURCE, Warehouse

_COLUMNS = ["bqsync", "older tool", "other bqsync", "floor", "/ older", "/ other", "/ floor"]


@dataclass(frozen=True)
class Tool:
    """The words that start a sync, and a plan if the tool has one."""

    sync: Sequence[str | Path]
    plan: Sequence[str | Path] = ()
    lacks: Collection[str] = ()

    @classmethod
    def bqsync(cls, command: str | Path) -> "Tool":
        # A version without the option overwrites an edited copy unasked.
        asked = subprocess.run(
            [command, "sync", *OVERWRITE, "--help"], capture_output=True, check=False, env=OWN_CODE
        )
        return cls([command, "sync"], [command, "plan"], OVERWRITE if asked.returncode else ())

    def command(self, warehouse: Warehouse, night: Night) -> list[str | Path]:
        options = (option for option in night.options if option not in self.lacks)
        return [*self.sync, *warehouse.arguments, *options]


@dataclass(frozen=True)
class Comparison:
    scenario: Scenario
    ours: Result
    older: Result | None
    other: Result | None
    note: str

    @property
    def is_good(self) -> bool:
        missed = any(self._target(name)[1] is False for name in FIGURES)
        return self.ours.verdict == "right" and not missed

    def table(self) -> str:
        verdicts = [r.verdict if r else "" for r in (self.ours, self.older, self.other)]
        rows = [["Result", *verdicts, *[""] * 5], *map(self.row, FIGURES)]
        shown = [row for row in rows if set(row[1:]) - {"", "0", "0.00"}]
        return markdown(["", *_COLUMNS, "target"], shown)

    def row(self, name: str) -> list[str]:
        ours, *theirs = (figure(name, r) for r in (self.ours, self.older, self.other))
        theirs.append(self.scenario.floor.get(name))
        target, met = self._target(name)
        judged = {True: f"{target}: met", False: f"{target}: MISSED", None: target}[met]
        return [name, *map(number, (ours, *theirs)), *(ratio(ours, t) for t in theirs), judged]

    def _target(self, name: str) -> tuple[str, bool | None]:
        """Return the target, and whether it is met, where that can be judged."""
        scenario, ours, older = self.scenario, figure(name, self.ours), figure(name, self.older)
        if name in scenario.exactly:
            return str(scenario.exactly[name]), ours == scenario.exactly[name]
        if most := scenario.at_most.get(name):
            return f"at most {most:,}", ours is not None and ours <= most
        if divisor := scenario.shares.get(name):
            met = None if ours is None or older is None else ours * divisor <= older
            return f"at most 1/{divisor} of older", met
        return "", None


def play(scenario: Scenario, tool: Tool, size: float, conditions: Conditions) -> Result | None:
    if scenario.plans_only and not tool.plan:
        return None
    with sandbox() as url:
        warehouse = scenario.arrange(Cloud(url), size)
        *earlier, last = scenario.nights
        for night in earlier:
            night.edit(warehouse)
            measure(warehouse.cloud, tool.command(warehouse, night), Conditions())
        if scenario.plans_only:
            return _plan(warehouse, tool)
        if earlier and (fault := next(warehouse.faults(), None)):
            print(f"{tool.sync[0]} left a wrong copy to start from: {fault}", file=sys.stderr)
        last.edit(warehouse)
        priced = _priced_bytes(warehouse, tool) if scenario.priced and tool.plan else None
        result = _sync(warehouse, tool.command(warehouse, last), conditions)
    if result.verdict != "right":
        print(f"{result.run.log[-1000:]}\nIt exited with {result.run.exit_code}.", file=sys.stderr)
    return replace(result, priced_bytes=priced)


def _sync(warehouse: Warehouse, command: Sequence[str | Path], conditions: Conditions) -> Result:
    before = warehouse.partitions(DESTINATION)
    run = measure(warehouse.cloud, command, conditions)
    after = warehouse.partitions(DESTINATION)
    return Result(
        run=run,
        rewritten=[held[0] for key, held in after.items() if before.get(key) != held],
        faults=list(warehouse.faults()),
        source_bytes=sum(size for size, _ in warehouse.partitions(SOURCE).values()),
    )


def _plan(warehouse: Warehouse, tool: Tool) -> Result:
    run = measure(warehouse.cloud, [*tool.plan, "--no-scan", *warehouse.arguments], Conditions())
    if run.exit_code == DIFFERENCES_FOUND:
        run = replace(run, exit_code=0)
    return Result(run=run, rewritten=(), faults=(), source_bytes=0)


def _priced_bytes(warehouse: Warehouse, tool: Tool) -> int:
    command = [*tool.plan, "--json", *warehouse.arguments, f"--endpoint={warehouse.cloud.url}"]
    plan = subprocess.run(command, capture_output=True, check=False, env=OWN_CODE).stdout
    return json.loads(plan)["estimate"]["bytes_moved"]


def compare(scenario: Scenario, size: float, older: Tool | None, other: Tool | None) -> Comparison:
    ours, theirs, others = (
        tool and play(scenario, tool, size, LIKE_BIGQUERY)
        for tool in (Tool.bqsync(MEASURED), older if scenario.runs_older else None, other)
    )
    note = ""
    if theirs and theirs.faults and theirs.run.refusals:
        note = (
            f"Under the limits, the older tool met {theirs.run.refusals:,} refusals, exited with "
            f"{theirs.run.exit_code} and was {theirs.verdict}. Its figures below are from a run "
            "with the limits off; bqsync's are with them on.\n\n"
        )
        theirs = play(scenario, older, size, replace(LIKE_BIGQUERY, limits=False))
    return Comparison(scenario, ours, theirs, others, note)


def _summary(comparisons: Sequence[Comparison]) -> Iterator[list[str]]:
    for comparison in comparisons:
        for position, name in enumerate(comparison.scenario.floor):
            yield ["" if position else comparison.scenario.title, *comparison.row(name)]


def main(options: argparse.Namespace) -> bool:
    older = options.older and Tool([options.older, Path(__file__).with_name("older_tool.py")])
    other = options.other and Tool.bqsync(options.other)
    print(f"{machine()}. Size factor {options.size:g}; the titles, floors and targets are for 1.")
    scenarios, done = [SCENARIOS[name] for name in options.only or SCENARIOS], []
    with ThreadPoolExecutor(options.at_once) as pool:
        run = partial(compare, size=options.size, older=older, other=other)
        for each in pool.map(run, scenarios):
            print(f"\n### {each.scenario.title}\n\n{each.note}{each.table()}", flush=True)
            done.append(each)
    print(f"\n### All\n\n{markdown(['Scenario', '', *_COLUMNS, 'target'], list(_summary(done)))}")
    return all(each.is_good for each in done)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=SCENARIOS, help="may be repeated")
    parser.add_argument("--size", type=float, default=1, help="0.1 makes a tenth of the data")
    parser.add_argument("--older", metavar="PYTHON", help="an interpreter with bqtools-json")
    parser.add_argument("--other", metavar="BQSYNC", help="the command of another install")
    parser.add_argument("--at-once", type=int, default=1, help="how many scenarios run together")
    sys.exit(not main(parser.parse_args()))
