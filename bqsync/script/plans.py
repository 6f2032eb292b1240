"""Read and plan for each form of `render-sql`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from bqsync.compare.scans import Scan, checked_columns
from bqsync.errors import UsageError
from bqsync.model import actions
from bqsync.model.matches import Match, match_objects
from bqsync.model.names import ObjectName, same_location
from bqsync.model.objects import Grant, Kind, Sides
from bqsync.model.plan import Plan, State, Step
from bqsync.planning.comparison import compare
from bqsync.planning.context import Context, Runner
from bqsync.planning.planner import make_plan
from bqsync.read.inventory import read_inventory
from bqsync.read.preflight import preflight
from bqsync.read.source import Purpose, fix_instant, with_readings
from bqsync.run.pipeline import Pipeline, make_context
from bqsync.session.scheduler import Task
from bqsync.session.session import Session

_SQL_ALONE = Runner(starts_jobs=False, calls_api=False, trusts_fingerprints=False)


def plan_for_review(session: Session) -> Plan:
    datasets = preflight(session, moves_rows=session.settings.copy_data)
    pipeline = Pipeline(session, Purpose.PREVIEW)
    return pipeline.plan(pipeline.read(datasets))


def plan_in_full(session: Session) -> Plan:
    """Plan every definition. The session's spec must not copy data."""
    datasets = preflight(session, moves_rows=False)
    fix_instant(session, datasets.sides[0])
    found = read_inventory(session, datasets, sources_only=True)
    found = replace(found, sides=tuple(map(as_if_empty, found.sides)))
    found = with_readings(session, found, Purpose.PREVIEW)
    return plan_definitions(make_context(session, found))


def plan_for_script(session: Session) -> tuple[Plan, Context]:
    """Plan with the routes that SQL has. Queries only count a reading, or find who wrote rows."""
    if session.settings.backup_dataset:
        raise UsageError("a script keeps no backups; to do without, add --backup-dataset None")
    datasets = preflight(session, moves_rows=session.settings.copy_data)
    # A script runs later, so it reads at the instant even what has not changed yet, as verify does.
    pipeline = Pipeline(session, Purpose.VERIFY if session.settings.as_of else Purpose.SYNC)
    context = pipeline.read(datasets)
    state, location = datasets.state, datasets.sides[0].destination.location
    if state and not same_location(state.location, location):
        raise UsageError(f"a script runs in {location}, so its --state-dataset must lie there")
    context = replace(context, runner=_SQL_ALONE)
    return pipeline.plan(context), context


def read_replaced_iam(session: Session, plan: Plan) -> dict[ObjectName, list[Grant] | str]:
    """Return the grants on each object that the plan replaces, or why they are unknown."""
    found: dict[ObjectName, list[Grant] | str] = {}

    def read(name: ObjectName) -> None:
        found[name] = sorted(session.connection.catalog.grants(name, Kind.TABLE)[0])

    ready = (step.action for step in plan.steps if isinstance(step.action, actions.MarkReady))
    names = {str(action.replaces): action.replaces for action in ready}
    tasks = [Task(id=text, work=partial(read, name)) for text, name in names.items()]
    errors = session.run_all("reading", tasks)
    return found | {names[text]: str(error) for text, error in errors.items() if error}


def as_if_empty(sides: Sides) -> Sides:
    """Forget the destination, except for its default key, which decides the keys of tables."""
    key = sides.destination.get("defaultEncryptionConfiguration")
    resource = {"defaultEncryptionConfiguration": key} if key else None
    empty = replace(sides.destination, resource=resource, objects=(), staging=())
    return replace(sides, destination=empty)


def plan_definitions(context: Context) -> Plan:
    """Plan an empty destination with no rows, and then each table's fingerprint queries."""
    plan = make_plan(compare(context))
    created = {outcome.subject for outcome in plan.outcomes if outcome.state is State.CREATED}
    first = {step.subject: step.id for step in reversed(plan.steps)}
    scans = [
        replace(step, needs=(first[match.subject],))
        for sides in context.inventory.sides
        for match in match_objects(sides)
        if match.kind is Kind.TABLE and match.subject in created
        for step in _scans(context, match)
    ]
    return replace(plan, steps=(*plan.steps, *scans))


def _scans(context: Context, match: Match) -> Iterator[Step]:
    settings, source = context.settings, match.source
    assert source
    selection = checked_columns(settings, source.fields, settings.depth)
    for table in (source, replace(source, name=match.destination_name, reading=None)):
        if table.fields:
            yield from Scan(
                settings=settings,
                match=match,
                table=table,
                selection=selection,
                partitions=None,
                reason=f"the fingerprints of {table.name}",
            ).steps
