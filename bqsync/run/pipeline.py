"""From settings to a guarded plan: read both sides, compare them, and plan."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from bqsync.backups.dataset import check_backup_dataset, with_backups
from bqsync.compare.scans import run_scans
from bqsync.errors import ServiceError
from bqsync.model.actions import Query
from bqsync.model.matches import match_objects
from bqsync.model.names import DatasetName, Folder, ObjectName
from bqsync.model.objects import Inventory, Kind, Sides
from bqsync.model.plan import Outcome, Plan, State, gone_outcome
from bqsync.model.scratch import NO_RUN, RunId, dataset_token, files_root, owner_of_file
from bqsync.planning.access import PUBLIC, depends_on_caller
from bqsync.planning.comparison import compare
from bqsync.planning.context import Context
from bqsync.planning.desired import Translator
from bqsync.planning.planner import make_plan
from bqsync.planning.protection import GrantDifference
from bqsync.planning.saved.file import Intention, SavedPlan
from bqsync.planning.saved.review import noting_deferred
from bqsync.read.destinations import find_orphans
from bqsync.read.inventory import read_inventory
from bqsync.read.selection import filter_warnings
from bqsync.read.source import Purpose, fix_instant, with_readings
from bqsync.session.scheduler import Task
from bqsync.session.session import Session
from bqsync.sql.metadata import caller_query


class Pipeline:
    """Reads, compares and plans one round of a run. `apply` and `restore` have subclasses."""

    def __init__(self, session: Session, purpose: Purpose = Purpose.SYNC) -> None:
        self.session, self._purpose = session, purpose

    def read(self, datasets: Inventory, run: RunId = NO_RUN) -> Context:
        """Read both sides of the datasets that the preflight found."""
        session = self.session
        check_backup_dataset(session, datasets.sides)
        fix_instant(session, datasets.sides[0])
        inventory = self._read_objects(datasets)
        filters = filter_warnings(session.settings, inventory.sides)
        warnings = (*inventory.warnings, *filters, *find_orphans(session).warnings)
        translator = Translator(session.settings, inventory.sides, session.bigquery_time())
        return make_context(session, replace(inventory, warnings=warnings), run, translator)

    def plan(self, context: Context) -> Plan:
        """Compare, plan and guard. A preview runs no scan, and has them as steps."""
        session = self.session
        run = None if self._purpose is Purpose.PREVIEW else partial(run_scans, session)
        plan = self._completed(context, make_plan(compare(context, run)))
        plan = replace(plan, spent=session.budget.cost(plan.prices), as_of=session.as_of)
        return with_backups(session, context, plan)

    def _read_objects(self, datasets: Inventory) -> Inventory:
        return with_readings(self.session, read_changed(self.session, datasets), self._purpose)

    def _completed(self, context: Context, plan: Plan) -> Plan:
        """Return the plan with what this kind of run adds to it."""
        return plan


def read_changed(
    session: Session, datasets: Inventory, *, finds_streams: bool = False
) -> Inventory:
    """Read the objects that the ledger does not show to be unchanged."""
    inventory = read_inventory(
        session,
        datasets,
        references=lambda sides: Translator(session.settings, sides).named_by,
        finds_streams=finds_streams,
    )
    return with_audience(session, inventory)


def make_context(
    session: Session,
    inventory: Inventory,
    run: RunId = NO_RUN,
    translator: Translator | None = None,
) -> Context:
    """Return the planner's input, with the few more facts that the objects read call for."""
    translator = translator or Translator(session.settings, inventory.sides)
    return Context(
        settings=session.settings,
        inventory=_with_locations_and_files(session, inventory, translator),
        translator=translator,
        run=run,
        now=session.bigquery_time(),
        taken_over=frozenset(session.leases.taken_over),
    )


def _with_locations_and_files(
    session: Session, inventory: Inventory, translator: Translator
) -> Inventory:
    """Add the locations of the datasets that SQL names, and the files that earlier runs left.

    What cannot be read here is left for BigQuery to refuse, or for a later run to remove.
    """
    locations: dict[DatasetName, str] = {}
    folders: dict[DatasetName, set[Folder]] = {s.destination.name: set() for s in inventory.sides}
    tokens = {dataset_token(name): name for name in folders}

    def locate(name: DatasetName) -> None:
        if resource := session.connection.catalog.dataset(name):
            locations[name] = resource["location"]

    def find_folders(bucket: Folder) -> None:
        root = files_root(bucket)
        for file in session.connection.storage.files(root):
            if (owner := owner_of_file(root, file)) and owner[0] in tokens:
                dataset, run = tokens[owner[0]], owner[1]
                folders[dataset].add(run.folder(bucket, dataset))

    named = _datasets_named(session, inventory, translator) - folders.keys()
    tasks = [Task(id=str(name), work=partial(locate, name)) for name in sorted(named)]
    if session.settings.needs_files(inventory.sides[0]) and session.settings.copy_data:
        buckets = session.settings.buckets
        tasks += [Task(id=str(bucket), work=partial(find_folders, bucket)) for bucket in buckets]
    session.run_all("reading", tasks)
    left = {name: tuple(sorted(found, key=str)) for name, found in folders.items()}
    return replace(inventory, locations=locations, folders=left)


def _datasets_named(
    session: Session, inventory: Inventory, translator: Translator
) -> set[DatasetName]:
    named: set[DatasetName] = set()
    for match in (
        m for sides in inventory.sides if not sides.problem for m in match_objects(sides)
    ):
        source = match.source
        if not source or source.unchanged or source.problem or not session.settings.selects(match):
            continue
        if source.kind is not Kind.TABLE or source.row_policies:
            session.raise_if_stopping()
            named.update(name.parent for name in translator.named_by(match))
    return named


class ApplyPipeline(Pipeline):
    """Plans each round afresh, and keeps only what the saved plan intends."""

    def __init__(self, session: Session, saved: SavedPlan) -> None:
        super().__init__(session)
        self._saved = {intention.subject.key: intention for intention in saved.intentions}

    def read(self, datasets: Inventory, run: RunId = NO_RUN) -> Context:
        return replace(super().read(datasets, run), saved=self._saved)

    def _completed(self, context: Context, plan: Plan) -> Plan:
        outcomes = (*map(noting_deferred, plan.outcomes), *self._gone(context, plan))
        return replace(plan, outcomes=outcomes)

    def _gone(self, context: Context, plan: Plan) -> list[Outcome]:
        """Name the objects that were to be copied, and that neither side has any more."""
        planned = {outcome.subject.name for outcome in (*plan.outcomes, *context.earlier.values())}
        faulty = {outcome.subject.name for outcome in plan.outcomes if outcome.state.is_fault}
        return [
            replace(gone_outcome(saved.subject, None), reason="gone from the source since the plan")
            for saved in self._saved.values()
            if _copies_object(saved) and saved.subject.name not in planned
            if saved.subject.dataset not in faulty
        ]


def _copies_object(saved: Intention) -> bool:
    is_object = isinstance(saved.subject.name, ObjectName)
    return is_object and saved.is_work and saved.state is not State.REMOVED


def with_audience(session: Session, inventory: Inventory) -> Inventory:
    """Add who the caller is and which buckets are public, where the plan depends on that."""
    inventory = replace(inventory, sides=with_caller(session, inventory.sides))
    return _with_public_buckets(session, inventory)


def with_caller(session: Session, all_sides: Sequence[Sides]) -> tuple[Sides, ...]:
    """Name the caller in each destination that is to be created, or may lose a grant."""
    settings, caller = session.settings, session.connection.account

    def named(sides: Sides) -> Sides:
        nonlocal caller
        dataset, matches = (
            sides.destination,
            match_objects(sides) if settings.table_access else (),
        )
        revokes = any(
            match.source and GrantDifference.of(settings, match).extra for match in matches
        )
        if sides.problem or not (revokes or depends_on_caller(settings, sides)):
            return sides
        key = dataset.default_key or settings.destination_query_key
        asking = session.jobs.metadata(
            dataset.name, Query(caller_query(), dataset.location, key_on_demand=key)
        )
        try:
            caller = caller or session.scheduler.complete(asking)[0]["email"]
        except ServiceError as error:
            problem = f"its access list depends on who the caller is, and asking failed: {error}"
            return replace(sides, destination=replace(dataset, problem=problem))
        return replace(sides, destination=replace(dataset, caller=caller))

    return tuple(map(named, all_sides))


def _with_public_buckets(session: Session, inventory: Inventory) -> Inventory:
    """Find out which buckets are public, if any table may use them."""
    sources = (found for sides in inventory.sides for found in sides.source.objects)
    may_move = any(found.kind is Kind.TABLE and found.partitions for found in sources)
    asks = may_move and not session.settings.allow_public_access
    members = session.connection.storage.members
    unsure = sorted(inventory.public_buckets) if asks else ()
    public = frozenset(bucket for bucket in unsure if not members(bucket).isdisjoint(PUBLIC))
    return replace(inventory, public_buckets=public)
