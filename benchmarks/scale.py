"""Check that bqsync holds thousands of tables, jobs and partitions. Exits 1 if it does not."""

import argparse
import sys
from collections.abc import Iterator

from ledger_growth import ledger_sizes
from measuring import (
    DIFFERENCES_FOUND,
    LIKE_BIGQUERY,
    MOST_THREADS,
    Conditions,
    Run,
    machine,
    measure,
)
from sandbox_process import MEASURED, Cloud, sandbox
from warehouses import (
    BY_DAY,
    DESTINATION,
    ESTATE_DATASETS,
    SOURCE,
    Warehouse,
    estate,
    small_tables,
    table,
)

# A claim with its figures, and whether it holds.
Finding = tuple[str, bool]

_MOST_CPU_SECONDS, _MOST_BYTES = 20, 500e6


def planning(size: float) -> Iterator[Finding]:
    """Nothing here has a record in a ledger, so every object is read and compared."""
    for sides, title in (([SOURCE], "empty"), ([SOURCE, DESTINATION], "full")):
        small, large = (_plan(sides, share * size) for share in (0.1, 1))
        yield (
            f"Planning for {5000 * size:,.0f} tables and {2000 * size:,.0f} views, destination "
            f"{title}: {_cost(large)}, {large.calls:,} calls",
            large.cpu_seconds < _MOST_CPU_SECONDS and large.peak_bytes < _MOST_BYTES,
        )
        cpu, memory = large.cpu_seconds / small.cpu_seconds, large.peak_bytes / small.peak_bytes
        yield (
            f"That is {cpu:.1f} times the CPU and {memory:.1f} times the memory of a tenth of it "
            f"({_cost(small)})",
            max(cpu, memory) <= 10,
        )


def jobs(size: float) -> Iterator[Finding]:
    """Copies last long enough for all that the limit allows to be started before the first ends."""
    limit, job_seconds = round(2000 * size), max(60 * size, 10)
    with sandbox() as url:
        warehouse = Warehouse(Cloud(url), ESTATE_DATASETS).create()
        for name in ESTATE_DATASETS:
            warehouse.cloud.create_tables(small_tables(f"{SOURCE}.{name}", round(440 * size)))
        slow = {
            "effect": "slow_job",
            "resource": f"{DESTINATION}.*.table_*",
            "seconds": job_seconds,
        }
        warehouse.cloud.control("POST", "faults", slow)
        run = _bqsync(warehouse, ["sync", f"--concurrency={limit}"], LIKE_BIGQUERY)
        faults = list(warehouse.faults())
        copies = sum(len(warehouse.cloud.kinds(f"{DESTINATION}.{n}")) for n in ESTATE_DATASETS)
    peak = run.usage["peak_jobs_in_flight"]
    yield f"{copies:,} tables copied and read back: {_cost(run)}", not faults
    yield f"{peak:,} jobs in flight at most, with --concurrency={limit}", peak == limit
    yield f"{run.peak_threads} threads at most", run.peak_threads <= MOST_THREADS
    polls = sum(run.usage["calls"].get(name, 0) for name in ("jobs.get", "jobs.list")) / run.jobs
    yield f"{polls:.0f} polls for a job of {job_seconds:.0f} s", polls <= 20
    yield f"{run.refusals} calls or jobs refused by a limit", not run.refusals


def partitions(size: float) -> Iterator[Finding]:
    count = round(10_000 * size)
    with sandbox() as url:
        warehouse = Warehouse(Cloud(url), ["sales"], "EU").create()
        warehouse.cloud.create_tables([table(f"{SOURCE}.sales.events", count, 2, **BY_DAY)])
        run = _bqsync(warehouse, ["sync"], LIKE_BIGQUERY)
        arrived, faults = len(warehouse.partitions(DESTINATION)), list(warehouse.faults())
        again = _bqsync(warehouse, ["sync"], LIKE_BIGQUERY)
    yield (
        f"{arrived:,} partitions arrived in the EU in one run, under the limits: {run.jobs} jobs, "
        f"{run.refusals} refusals, {run.seconds:.0f} s, {_cost(run)}",
        arrived == count and not faults,
    )
    yield f"The next run made {again.writes} writes", not again.writes


def ledger(size: float) -> Iterator[Finding]:
    tables, runs = round(5000 * size), round(1000 * size)
    sizes, most_statements = ledger_sizes(tables, round(10_000 * size), runs)
    early, late = max(sizes[: runs // 2]), max(sizes[runs // 2 :])
    yield (
        f"The ledger of {tables:,} tables: {sizes[0] / 1e6:.1f} MB at first, and at most "
        f"{early / 1e6:.1f} and {late / 1e6:.1f} MB in the halves of {runs:,} runs",
        late <= 1.05 * early,
    )
    yield f"{most_statements} statements on it in a run at most", most_statements <= 5


def _plan(projects: list[str], size: float) -> Run:
    with sandbox() as url:
        warehouse = Warehouse(Cloud(url), ESTATE_DATASETS).create()
        for project in projects:
            for tables in estate(project, size):
                warehouse.cloud.create_tables(tables)
        return _bqsync(warehouse, ["plan", "--no-scan"], Conditions())


def _bqsync(warehouse: Warehouse, words: list[str], conditions: Conditions) -> Run:
    run = measure(warehouse.cloud, [MEASURED, *words, *warehouse.arguments], conditions)
    if run.exit_code not in (0, DIFFERENCES_FOUND):
        sys.exit(f"{run.log[-3000:]}\nbqsync {words[0]} exited with {run.exit_code}")
    return run


def _cost(run: Run) -> str:
    return f"{run.cpu_seconds:.1f} s of CPU, {run.peak_bytes / 1e6:.0f} MB"


CHECKS = {check.__name__: check for check in (planning, jobs, partitions, ledger)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=CHECKS, help="may be repeated")
    parser.add_argument("--size", type=float, default=1, help="0.1 makes a tenth of the data")
    options = parser.parse_args()
    print(f"{machine()}. Size factor {options.size:g}.")
    all_hold = True
    for check in options.only or CHECKS:
        for claim, holds in CHECKS[check](options.size):
            print(f"{'ok' if holds else 'FAILED'}: {claim}", flush=True)
            all_hold = all_hold and holds
    sys.exit(not all_hold)
