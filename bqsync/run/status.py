"""Read how far each destination is behind: a plan without fingerprints, and its sides' times."""

from collections import defaultdict
from dataclasses import replace
from datetime import UTC, datetime

from bqsync.compare.filters import filter_warnings
from bqsync.compare.status import object_status, recorded_statuses
from bqsync.errors import PreflightError
from bqsync.model.matches import match_objects
from bqsync.model.names import DatasetName
from bqsync.model.objects import Sides
from bqsync.model.plan import Prices
from bqsync.model.scratch import NO_RUN
from bqsync.model.status import Activity, DatasetStatus, ObjectStatus, Status
from bqsync.planning.desired import Translator
from bqsync.run.destinations import read_destinations
from bqsync.run.inventory import read_inventory
from bqsync.run.orphans import find_orphans
from bqsync.run.preflight import preflight
from bqsync.run.prepare import decide, make_context
from bqsync.run.readings import Purpose, with_readings
from bqsync.run.session import Session
from bqsync.state.labels import Lease


def read_status(session: Session) -> Status:
    """Return the status. If the sources cannot be reached, it is that of the ledgers alone."""
    # A deep check distrusts the ledger, which is all that a status has.
    spec = replace(session.settings.spec, do_day_partition_deep_check=False)
    session.settings = replace(session.settings, spec=spec)
    try:
        datasets = preflight(session, moves_rows=False, needs_destination=False)
    except PreflightError as error:
        return _without_sources(session, error)
    datasets = replace(datasets, sides=tuple(map(_located, datasets.sides)))
    inventory = read_inventory(session, datasets, skip_unchanged=True, finds_streams=True)
    inventory = with_readings(session, inventory, Purpose.PREVIEW)
    translator = Translator(session.settings, inventory.sides)
    context = make_context(session, inventory, translator, NO_RUN, frozenset())
    plan = decide(session, context, scan=False)
    all_sides = context.inventory.sides
    matches = {match.subject: match for sides in all_sides for match in match_objects(sides)}
    objects: dict[DatasetName, list[ObjectStatus]] = defaultdict(list)
    for outcome in sorted(plan.outcomes, key=lambda outcome: str(outcome.subject.name)):
        status = object_status(session.settings, outcome, matches.get(outcome.subject), context.now)
        objects[outcome.subject.dataset].append(status)
    for sides in (sides for sides in all_sides if sides.source.problem):
        objects[sides.destination.name] += recorded_statuses(session.settings, sides)
    warnings = (
        *context.inventory.warnings,
        *filter_warnings(session.settings, all_sides),
        *find_orphans(session).warnings,
    )
    return _status(session, all_sides, objects, warnings)


def _without_sources(session: Session, error: PreflightError) -> Status:
    """Say when each copy was last written. Raises `error` if there is no copy to speak of."""
    try:
        all_sides = read_destinations(session).sides
    except PreflightError:
        raise error from None
    objects = {s.destination.name: recorded_statuses(session.settings, s) for s in all_sides}
    if not all(objects.values()):
        raise error
    return _status(session, all_sides, objects, error.problems)


def _status(
    session: Session,
    all_sides: tuple[Sides, ...],
    objects: dict[DatasetName, list[ObjectStatus]],
    warnings: tuple[str, ...],
) -> Status:
    now = session.bigquery_time()
    return Status(
        checked=datetime.fromtimestamp(now, UTC),
        datasets=tuple(
            DatasetStatus(
                pair=sides.pair,
                run=_activity(sides, now),
                objects=tuple(objects[sides.destination.name]),
            )
            for sides in all_sides
        ),
        max_lag=session.settings.parsed["max_lag"],
        cost=session.budget.cost(Prices(session.settings.spec.price_per_tib, 0)),
        warnings=warnings,
    )


def _located(sides: Sides) -> Sides:
    """A plan needs a location for a destination that does not exist yet. Any will do here."""
    location = sides.destination.location or sides.source.location
    return replace(sides, destination=replace(sides.destination, location=location))


def _activity(sides: Sides, now: float) -> Activity:
    if (lease := Lease.read(sides.destination.labels)) is None:
        return Activity.IDLE
    return Activity.RUNNING if lease.expires > now else Activity.UNFINISHED
