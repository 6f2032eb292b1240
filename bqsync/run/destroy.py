"""`bqsync destroy`: read the destinations, take their leases, and remove what each pair wrote."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from bqsync.compare.scans import run_scans
from bqsync.config.parsers import KINDS
from bqsync.config.settings import Settings
from bqsync.config.spec import Spec
from bqsync.errors import PreflightError, ServiceError
from bqsync.model.names import DatasetName, Pair
from bqsync.model.objects import Dataset, Inventory, Kind, Sides
from bqsync.model.plan import Outcome, Plan, State, Subject
from bqsync.model.results import SyncResult
from bqsync.model.scratch import LEDGER
from bqsync.planning.context import Context
from bqsync.planning.desired import Translator
from bqsync.planning.destroy import plan_destroy
from bqsync.read.inventory import read_inventory
from bqsync.run.pipeline import make_context
from bqsync.run.single_round import is_in_location, run_single_round
from bqsync.session.session import Session
from bqsync.state.labels import Lease, is_detached, was_created_for
from bqsync.state.ledger import ledger_resource

_DESTINATION = [f["name"] for f in ledger_resource(None)["schema"]["fields"]].index("destination")


def run_destroy(session: Session, *, dry_run: bool) -> SyncResult:
    """Destroy each pair's copy. It needs no source, and waits for a sync that is running."""
    session.settings = _for_destroy(session.settings)
    plan, inventory = _plan(session)
    copies = (s.destination for s in inventory.sides if not is_detached(s.destination.labels))
    written = {step.subject.dataset for step in plan.steps}
    written |= {dataset.name for dataset in copies if Lease.read(dataset.labels)}
    leased = set() if dry_run else written

    def check(dataset: DatasetName) -> None:
        if dataset in leased:
            session.leases.check(dataset)
        else:
            session.leases.before_write()

    if leased:
        state = session.settings.state_dataset
        session.connection.guard.allow({*leased, *filter(None, [state])}, check)
    return run_single_round(session, plan, leased=leased, plan_again=partial(_plan, session))


def _for_destroy(settings: Settings) -> Settings:
    """Keep the filters on names, and drop the options that say what a sync leaves alone."""
    is_default = settings.copy_types == {KINDS[word] for word in Spec.copy_types}
    return replace(
        settings,
        copy_types=frozenset(KINDS.values()) if is_default else settings.copy_types,
        remove_deleted_tables=True,
        window=None,
        prune_outside_window=False,
        allow_reverse=False,
        table_access=False,
        backup_dataset=None,
    )


def _plan(session: Session) -> tuple[Plan, Inventory]:
    settings, catalog = session.settings, session.connection.catalog
    try:
        found = {pair: catalog.dataset(pair.destination) for pair in _pairs(session)}
        name = settings.state_dataset
        home = name and catalog.dataset(name)
    except ServiceError as error:
        raise PreflightError(f"the destinations could not be read: {error}") from error
    session.settings = replace(settings, pairs=tuple(found))
    all_sides = tuple(
        Sides(
            source=Dataset(pair.source, ""),
            destination=Dataset(pair.destination, resource["location"], resource),
        )
        for pair, resource in found.items()
        if resource
    )
    state = Dataset(name, home["location"], home) if name and home else None
    inventory = read_inventory(session, Inventory(all_sides, state=state))
    ours = tuple(s for s in inventory.sides if s.pair in settings.patterns or _is_copy(s))
    inventory = replace(inventory, sides=ours)
    translator = Translator(settings, ours)
    context = (
        make_context(session, inventory, session.run, translator)
        if ours
        else Context(
            settings=settings, inventory=inventory, translator=translator, run=session.run, now=0
        )
    )
    shared = {sides.destination.name for sides in ours if _serves_others(session, sides)}
    plan = plan_destroy(context, partial(run_scans, session), shared)
    absent = (_absent(pair) for pair, resource in found.items() if not resource)
    return replace(plan, outcomes=(*plan.outcomes, *absent)), context.inventory


def _pairs(session: Session) -> Iterator[Pair]:
    """Yield the pairs. A `*` stands for the datasets that the destination's project has."""
    settings = session.settings
    for given in settings.patterns:
        if not given.is_pattern:
            yield given
            continue
        listed = session.connection.catalog.datasets(given.destination.project)
        pairs = given.pairs_into([DatasetName.of(entry["datasetReference"]) for entry in listed])
        for pair in pairs:
            if is_in_location(settings, pair) and not settings.excludes_dataset(pair.source):
                yield pair


def _is_copy(sides: Sides) -> bool:
    is_ours = was_created_for(sides.destination.labels, sides.pair)
    return bool(is_ours or sides.records or sides.problem)


def _serves_others(session: Session, sides: Sides) -> bool:
    """Whether a destination's ledger is also the --state-dataset of other destinations."""
    dataset = sides.destination
    if not dataset.lists_ledger or sides.problem:
        return False
    rows = session.connection.catalog.table_rows(dataset.name.child(LEDGER)) or ()
    return any(not f"{row[_DESTINATION]}.".startswith(f"{dataset.name}.") for row in rows)


def _absent(pair: Pair) -> Outcome:
    subject = Subject(Kind.DATASET, pair.destination)
    return Outcome(
        subject=subject, source=pair.source, state=State.UNCHANGED, reason="it does not exist"
    )
