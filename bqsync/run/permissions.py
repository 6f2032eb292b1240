"""Before the first write, test the permissions that BigQuery lets a caller test."""

from functools import partial

from bqsync.errors import PreflightError
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Dataset, Inventory, Kind
from bqsync.model.plan import Plan
from bqsync.run.scheduler import Task
from bqsync.run.session import Session

_TO_READ = ("bigquery.tables.getData",)
_TO_EXTRACT = (*_TO_READ, "bigquery.tables.export")
_TO_WRITE = ("bigquery.tables.update", "bigquery.tables.updateData")
_SAMPLE = 3


def check_permissions(session: Session, plan: Plan, inventory: Inventory) -> None:
    """Only tables can be asked about. What a few of them all deny, their dataset is taken to."""
    moving = {step.subject.dataset for step in plan.steps if step.bytes_moved}
    extracts = inventory.sides[0].crosses and session.settings.buckets
    wanted: dict[ObjectName, tuple[str, ...]] = {}
    for sides in (sides for sides in inventory.sides if sides.destination.name in moving):
        wanted |= dict.fromkeys(_sample(sides.source), _TO_EXTRACT if extracts else _TO_READ)
        wanted |= dict.fromkeys(_sample(sides.destination), _TO_WRITE)
    missing: dict[ObjectName, set[str]] = {name: set() for name in wanted}

    def test(name: ObjectName) -> None:
        missing[name].update(session.connection.catalog.missing_permissions(name, wanted[name]))

    session.run_all("reading", [Task(id=str(name), work=partial(test, name)) for name in wanted])
    lacking: dict[DatasetName, set[str]] = {}
    for name, permissions in missing.items():
        lacking[name.parent] = lacking.get(name.parent, permissions) & permissions
    if problems := [
        f"the caller lacks {', '.join(sorted(permissions))} on the tables of {dataset}; grant that"
        for dataset, permissions in lacking.items()
        if permissions
    ]:
        raise PreflightError(*problems)


def _sample(dataset: Dataset) -> list[ObjectName]:
    return [table.name for table in dataset.objects if table.kind is Kind.TABLE][:_SAMPLE]
