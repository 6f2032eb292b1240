"""Plan the creation of a backup dataset that does not exist."""

from collections.abc import Sequence
from dataclasses import replace

from bqsync.model.actions import CreateDataset, Query
from bqsync.model.names import DatasetName
from bqsync.model.objects import Kind, Sides
from bqsync.model.plan import Plan, Risk, Step, Subject
from bqsync.model.schema import Json
from bqsync.planning.access import lacking, owner_entry
from bqsync.session.session import Session
from bqsync.sql.metadata import caller_query

_OWNER_ROLES = ("OWNER", "roles/bigquery.dataOwner")


def with_creation(
    session: Session, name: DatasetName, all_sides: Sequence[Sides], plan: Plan
) -> Plan:
    """Add the step that creates the dataset. A run creates datasets before all else."""
    first = all_sides[0].destination
    caller = owner_entry(_caller(session, all_sides[0]))
    resource = {
        "location": first.location,
        "description": "bqsync's backups. Whoever can read this dataset can read their rows.",
        "access": [caller, *lacking(_shared_owners(name, all_sides), [caller])],
    }
    step = Step(
        id=f"{name}: create backup dataset",
        subject=Subject(Kind.DATASET, first.name),
        action=CreateDataset(name, resource),
        reason="to hold the backups, for its owners alone",
        risk=Risk.ADD,
    )
    note = f"The backup dataset {name} is new, and open to its owners alone."
    return replace(plan, steps=(step, *plan.steps), notes=(*plan.notes, note))


def _shared_owners(name: DatasetName, all_sides: Sequence[Sides]) -> list[Json]:
    """Return those who own every destination, and so can read what is backed up already."""
    lists = [(sides.destination.resource or {}).get("access", ()) for sides in all_sides]
    is_same_project = all(sides.destination.name.project == name.project for sides in all_sides)
    return [
        entry
        for entry in lists[0]
        if entry.get("role") in _OWNER_ROLES and "condition" not in entry
        if is_same_project or "specialGroup" not in entry
        if not any(lacking([entry], entries) for entries in lists)
    ]


def _caller(session: Session, sides: Sides) -> str:
    dataset = sides.destination
    email = dataset.caller or session.connection.account
    if not email:
        key = dataset.default_key or session.settings.destination_query_key
        query = Query(caller_query(), dataset.location, key_on_demand=key)
        email = session.scheduler.complete(session.jobs.metadata(dataset.name, query))[0]["email"]
    return email
