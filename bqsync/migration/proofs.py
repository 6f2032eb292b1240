"""Record in the ledger which partitions a cutover has proved equal."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial

from bqsync.backups.dataset import allow_writes
from bqsync.model.actions import Query
from bqsync.model.ledger import record_key
from bqsync.model.names import DatasetName
from bqsync.model.objects import Inventory, Sides
from bqsync.run.locks import Locks
from bqsync.session.jobs import JobOrder
from bqsync.session.scheduler import Task, Work
from bqsync.session.session import Session
from bqsync.state.ledger import Row, checks_row, insert_statements
from bqsync.verification.findings import Findings
from bqsync.verification.reuse import checks_of


def record_proofs(
    session: Session,
    inventory: Inventory,
    findings: Iterable[Findings],
    detached: Collection[DatasetName],
) -> list[str]:
    """Append what is new, and return warnings. A failure costs only a later cutover's time."""
    rows: dict[DatasetName, list[Row]] = defaultdict(list)
    for found in (found for found in findings if found.partitions):
        dataset, checks = found.match.sides.destination, checks_of(found.match, found.partitions)
        if dataset.ledger and dataset.ledger.exists and dataset.name not in detached:
            old = dataset.ledger.checks.get(record_key(found.match.kind, checks.destination))
            if checks.partitions and checks != old:
                rows[dataset.name].append(checks_row(checks, session.run.text))
    if not rows:
        return []

    def write(sides: Sides) -> Work[None]:
        dataset, home = sides.destination, inventory.state or sides.destination
        assert dataset.ledger
        key = home.default_key or session.settings.destination_query_key
        like = Query("", home.location, key_on_demand=key)
        for number, sql in enumerate(insert_statements(dataset.ledger.table, rows[dataset.name])):
            step = f"{dataset.name}: record proof {number}"
            order = JobOrder(step=step, dataset=dataset.name, location=home.location)
            query = replace(like, sql=sql)
            yield from session.jobs.query(order, lambda _, query=query: query)  # type: ignore[misc]

    allow_writes(session)
    locks = Locks(session)
    try:
        locks.wait_for(rows)
        endings = session.run_all(
            "writing",
            [
                Task(id=str(sides.destination.name), work=partial(write, sides))
                for sides in inventory.sides
                if sides.destination.name in rows
            ],
        )
    finally:
        locks.end(session.leases.taken_over)
    return [f"the proof of {name} was not recorded: {e}" for name, e in endings.items() if e]
