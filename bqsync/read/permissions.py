"""Test the permissions that BigQuery lets a caller test: those on tables, and to start jobs.

Most runs have no need of these calls. They are made before a plan moves rows, and when the
preflight has found another problem, so that the user sees all problems at once.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from bqsync.config.settings import Settings
from bqsync.errors import PreflightError, ServiceError
from bqsync.model.actions import Query
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Dataset, Inventory, Kind, Sides
from bqsync.model.plan import Plan
from bqsync.session.scheduler import Task
from bqsync.session.session import Session
from bqsync.sql.metadata import modified_times_query

_TO_READ = ("bigquery.tables.getData",)
_TO_EXTRACT = (*_TO_READ, "bigquery.tables.export")
_TO_WRITE = ("bigquery.tables.update", "bigquery.tables.updateData")
_TO_START_JOBS = "bigquery.jobs.create"
_SAMPLE = 3
_LISTED = 1000


def check_permissions(session: Session, plan: Plan, inventory: Inventory) -> None:
    """Raise PreflightError if the caller lacks what the plan's copies need."""
    moving = {step.subject.dataset for step in plan.steps if step.bytes_moved}
    needy = [sides for sides in inventory.sides if sides.destination.name in moving]
    tables = {
        dataset.name: [found.name for found in dataset.objects if found.kind is Kind.TABLE]
        for sides in needy
        for dataset in (sides.source, sides.destination)
    }
    problems = _lacking_on_tables(session, needy, tables)
    if any(_TO_START_JOBS in outcome.reason for outcome in plan.outcomes if outcome.state.is_fault):
        problems += _lacking_for_jobs(session, inventory.sides)
    if problems:
        raise PreflightError(*problems)


def with_permission_warnings(session: Session, plan: Plan, inventory: Inventory) -> Plan:
    """Make the same check for a preview. It only warns, as a reader may plan for another caller."""
    try:
        check_permissions(session, plan, inventory)
    except PreflightError as error:
        found = (f"a sync by this caller would not start: {text}" for text in error.problems)
        return replace(plan, warnings=(*plan.warnings, *found))
    return plan


def permission_problems(session: Session, all_sides: Sequence[Sides]) -> list[str]:
    """Test permissions on datasets that have not been read, as far as that can be done."""
    if Kind.TABLE not in session.settings.copy_types:
        return []
    tables: dict[DatasetName, list[ObjectName]] = {}

    def read(name: DatasetName) -> None:
        tables[name] = list_tables(session, name)

    names = {d.name for sides in all_sides for d in (sides.source, sides.destination) if d.resource}
    session.run_all("reading", [Task(id=str(n), work=partial(read, n)) for n in names])
    return _lacking_on_tables(session, all_sides, tables) + _lacking_for_jobs(session, all_sides)


def list_tables(session: Session, name: DatasetName) -> list[ObjectName]:
    listed = islice(session.connection.catalog.tables(name), _LISTED)
    return [name.child(e["tableReference"]["tableId"]) for e in listed if e.get("type") == "TABLE"]


def sample_tables(
    settings: Settings, source: DatasetName, names: Iterable[ObjectName]
) -> list[ObjectName]:
    """Choose a few of the tables, of either side, that the run selects."""
    wanted = [name for name in names if settings.in_scope(Kind.TABLE, source.child(name.name))]
    return wanted[:: max(len(wanted) // _SAMPLE, 1)][:_SAMPLE]


def _lacking_on_tables(
    session: Session, all_sides: Iterable[Sides], tables: Mapping[DatasetName, Sequence[ObjectName]]
) -> list[str]:
    """Name the permissions that a sample of each dataset's tables all lack."""
    settings = session.settings

    def sample(sides: Sides, dataset: Dataset) -> list[ObjectName]:
        return sample_tables(settings, sides.source.name, tables.get(dataset.name, ()))

    probes: dict[DatasetName, tuple[list[ObjectName], Sequence[str]]] = {}
    for sides in all_sides:
        to_read = _TO_EXTRACT if settings.needs_files(sides) and settings.buckets else _TO_READ
        probes[sides.source.name] = sample(sides, sides.source), to_read
        probes[sides.destination.name] = sample(sides, sides.destination), _TO_WRITE
    lacking: dict[DatasetName, Sequence[str]] = dict.fromkeys(probes, ())

    def test(dataset: DatasetName) -> None:
        names, missing = probes[dataset]
        for name in names:
            # One table that has a permission settles it, so most datasets take one call.
            if not (missing := session.connection.catalog.missing_permissions(name, missing)):
                return
        lacking[dataset] = missing if names else ()

    session.run_all("reading", [Task(id=str(name), work=partial(test, name)) for name in probes])
    sources = {pair.source for pair in settings.pairs}
    return [
        f"{_caller(session, dataset in sources)} lacks {', '.join(sorted(permissions))} "
        f"on the tables of {dataset}; grant that"
        for dataset, permissions in lacking.items()
        if permissions
    ]


def _lacking_for_jobs(session: Session, all_sides: Iterable[Sides]) -> list[str]:
    """Name the projects in which a free dry run shows that no job can start."""
    settings = session.settings
    probes: dict[tuple[str, bool], tuple[DatasetName, Query]] = {}
    for sides in (sides for sides in all_sides if sides.source.resource):
        name = sides.destination.name
        for side in (sides.source, sides.destination):
            query = Query(
                modified_times_query(side.name), side.location, reads_source=side is sides.source
            )
            project = settings.job_project(name, query.reads_source)
            probes.setdefault(
                (project, query.reads_source and settings.two_identities), (name, query)
            )
    problems = []
    for (project, by_reader), (name, query) in probes.items():
        try:
            session.jobs.dry_run(name, query)
        except ServiceError as error:
            if _TO_START_JOBS in str(error):
                apart = by_reader or project == settings.src_analysis_project
                problems.append(
                    f"{_caller(session, query.reads_source)} lacks {_TO_START_JOBS} in {project}; "
                    "grant it the role BigQuery Job User there, or name another project with "
                    f"--{'src-' if apart else ''}analysis-project"
                )
    return problems


def _caller(session: Session, of_source: bool) -> str:
    if not session.settings.two_identities:
        return "the caller"
    connection = session.connection.source if of_source else session.connection
    return connection.account or f"the {'source' if of_source else 'destination'}'s identity"
