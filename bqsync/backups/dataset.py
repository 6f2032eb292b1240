"""The backup dataset during a run: check it, plan backups into it, and note that the run ended."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from bqsync.backups.creation import with_creation
from bqsync.backups.keep import BackupPlanner, loss_in
from bqsync.backups.store import BackupListing, RunCommand
from bqsync.errors import BqsyncError, Failure, PreflightError, Problem, ServiceError
from bqsync.gcp.connection import Connection
from bqsync.model import commands
from bqsync.model.names import DatasetName, same_location
from bqsync.model.objects import Sides
from bqsync.model.plan import Outcome, Plan
from bqsync.model.scratch import NO_RUN
from bqsync.planning.access import is_public, member_of, public_entries
from bqsync.planning.context import Context
from bqsync.planning.records import is_change
from bqsync.session.session import Session

# A clone may take these from its dataset, and would then lose rows or differ from its table.
_HARMFUL_DEFAULTS = {
    "defaultPartitionExpirationMs": "partition expiry",
    "defaultCollation": "collation",
    "defaultRoundingMode": "rounding mode",
}


def read_listing(connection: Connection, dataset: DatasetName) -> BackupListing:
    """Return what a backup dataset holds, which is nothing if it is yet to be created."""
    try:
        return BackupListing.read(dataset, connection.catalog.tables(dataset))
    except ServiceError as error:
        if error.failure is not Failure.NOT_FOUND:
            raise
        return BackupListing.read(dataset, ())


def allow_writes(session: Session) -> None:
    """Let the run write to its destinations, each under its lease, and to its own datasets."""
    settings, leases = session.settings, session.leases
    destinations = {pair.destination for pair in settings.pairs}

    def before_write(dataset: DatasetName) -> None:
        # Runs may share a backup or state dataset, since each only adds to it.
        if dataset in destinations:
            leases.check(dataset)
        else:
            leases.before_write()

    shared = filter(None, (settings.backup_dataset, settings.state_dataset))
    session.connection.guard.allow({*destinations, *shared}, before_write)


def check_backup_dataset(session: Session, all_sides: Sequence[Sides]) -> None:
    """Raise PreflightError if the run has a backup dataset that cannot be used."""
    name = session.settings.backup_dataset
    if name and (problems := list(_problems(session, name, all_sides))):
        raise PreflightError(*problems)


def _problems(session: Session, name: DatasetName, all_sides: Sequence[Sides]) -> Iterator[str]:
    location = all_sides[0].destination.location
    another = commands.create_dataset(DatasetName(name.project, "NEW_BACKUPS"), location)

    def problem(text: str, fix: str = another, *, is_denial: bool = False) -> Problem:
        return Problem(f"the backup dataset {name} {text}", fix, is_denial=is_denial)

    try:
        resource = session.connection.catalog.dataset(name)
    except ServiceError as error:
        yield problem(f"could not be read: {error}", is_denial=error.failure is Failure.DENIED)
        return
    resource = resource or {"id": name, "location": location}
    if not same_location(resource["location"], location):
        yield problem(
            f"is in {resource['location']}, away from the destination; use one in {location}"
        )
    public = [] if session.settings.allow_public_access else public_entries(resource)
    if public and not all(is_public(sides.destination) for sides in all_sides):
        yield problem(
            f"is open to {member_of(public[0])}; revoke that, or give --allow-public-access"
        )
    if name.is_hidden:
        yield problem("is hidden from INFORMATION_SCHEMA, which a restore reads; use another name")
    synced = [sides.destination for sides in all_sides]
    synced += [] if session.settings.is_restore else [sides.source for sides in all_sides]
    if any(dataset.name == name or dataset.get("id") == resource["id"] for dataset in synced):
        yield problem("is one that this run syncs; use another")
    for what in (what for key, what in _HARMFUL_DEFAULTS.items() if resource.get(key)):
        yield problem(f"has a default {what}, which would alter backups; remove it")


def with_backups(session: Session, context: Context, plan: Plan) -> Plan:
    """Add a backup of each object that the plan changes, if the run keeps backups."""
    dataset = session.settings.backup_dataset
    if dataset is None or not any(map(is_change, plan.steps)):
        return plan
    command: RunCommand = "restore" if session.settings.is_restore else "sync"
    planner = BackupPlanner(
        context=context,
        listing=read_listing(session.connection, dataset),
        run=(NO_RUN if context.run == NO_RUN else session.run).text,
        command=command,
        expires_ms=_expires_ms(session),
    )
    plan = planner.with_backups(plan)
    exists = planner.listing.run_records or session.connection.catalog.dataset(dataset)
    return plan if exists else with_creation(session, dataset, context.inventory.sides, plan)


def end_backups(
    session: Session, outcomes: Sequence[Outcome], warnings: list[str], *, ended: bool
) -> str | None:
    """Return the command that undoes the run. If it has `ended`, record that first.

    A run that is not recorded as ended was cut short. The run that takes over its lease joins it,
    so that one restore undoes both.
    """
    dataset, catalog = session.settings.backup_dataset, session.connection.catalog
    written = {*session.leases.held, *session.leases.unavailable}
    if dataset is None or not written:
        return None
    first_run = None
    try:
        listing = read_listing(session.connection, dataset)
        records = [record for record in listing.run_records if record.destination in written]
        first_run = next((r.first_run for r in records if r.run == session.run.text), None)
        if ended:
            for record in (replace(r, ended=True) for r in records if not r.ended):
                if record.run == session.run.text:
                    record = replace(record, loss=loss_in(record.destination, outcomes))
                catalog.patch_table(record.name(dataset), {"labels": record.labels()}, etag=None)
    except BqsyncError as error:
        warnings.append(f"the end of this run was not recorded in {dataset}: {error}")
    return first_run and _restore_command(session, first_run)


def _expires_ms(session: Session) -> int:
    """Return when the run's backups expire. All do at once, so a restore never finds only some."""
    return int((session.started + session.settings.keep_backups).timestamp()) * 1000


def _restore_command(session: Session, run: str) -> str:
    settings = session.settings
    flags = {
        "--backup-dataset": session.settings.backup_dataset,
        "--state-dataset": settings.state_dataset,
        "--impersonate-service-account": settings.impersonate_service_account,
        "--dst-impersonate-service-account": settings.dst_impersonate_service_account,
        "--dst-credentials": settings.dst_credentials,
        "--query-cmek": session.settings.destination_query_key,
        "--analysis-project": settings.analysis_project,
        "--endpoint": settings.endpoint,
    }
    given = (str(word) for flag, value in flags.items() if value for word in (flag, value))
    public = ["--allow-public-access"] * settings.allow_public_access
    return shlex.join(["bqsync", "restore", run, *given, *public])
