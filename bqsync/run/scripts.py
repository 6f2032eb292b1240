"""Read and plan for each form of `render-sql`."""

from dataclasses import replace
from functools import partial

from bqsync.errors import UsageError
from bqsync.model import actions
from bqsync.model.names import ObjectName, same_location
from bqsync.model.objects import Grant, Kind
from bqsync.model.plan import Plan
from bqsync.model.scratch import NO_RUN
from bqsync.planning.context import Context
from bqsync.planning.definitions import as_if_empty, plan_definitions
from bqsync.planning.desired import Translator
from bqsync.run.inventory import read_inventory
from bqsync.run.preflight import preflight
from bqsync.run.prepare import RoundPlanner, make_context
from bqsync.run.readings import Purpose, fix_instant, with_readings
from bqsync.run.scheduler import Task
from bqsync.run.session import Session


def plan_for_review(session: Session) -> Plan:
    datasets = preflight(session, moves_rows=session.settings.spec.copy_data)
    planner = RoundPlanner(session, Purpose.PREVIEW)
    return planner.plan(planner.read(datasets, NO_RUN), scan=False)


def plan_in_full(session: Session) -> Plan:
    """Plan every definition. The session's spec must not copy data."""
    datasets = preflight(session, moves_rows=False)
    fix_instant(session, datasets.sides[0])
    found = read_inventory(session, datasets, sources_only=True)
    found = replace(found, sides=tuple(map(as_if_empty, found.sides)))
    found = with_readings(session, found, Purpose.PREVIEW)
    translator = Translator(session.settings, found.sides)
    return plan_definitions(make_context(session, found, translator, NO_RUN, frozenset()))


def plan_for_script(session: Session) -> tuple[Plan, Context]:
    """Plan with the routes that SQL has. Queries only count a reading, or find who wrote rows."""
    if session.settings.backup_dataset:
        raise UsageError("a script keeps no backups; to do without, add --backup-dataset None")
    datasets = preflight(session, moves_rows=session.settings.spec.copy_data)
    # A script runs later, so it reads at the instant even what has not changed yet, as verify does.
    planner = RoundPlanner(session, Purpose.VERIFY if session.settings.as_of else Purpose.SYNC)
    context = planner.read(datasets, NO_RUN)
    state, location = datasets.state, datasets.sides[0].destination.location
    if state and not same_location(state.location, location):
        raise UsageError(f"a script runs in {location}, so its --state-dataset must lie there")
    context = replace(context, settings=replace(context.settings, by_script=True))
    return planner.plan(context), context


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
