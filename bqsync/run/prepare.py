"""From settings to a plan: read both sides, plan, take the fingerprints it needs, plan again."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from bqsync.compare.filters import filter_warnings
from bqsync.model.actions import TakeFingerprints
from bqsync.model.fingerprints import QueryResult, QueryResults
from bqsync.model.matches import match_objects
from bqsync.model.names import DatasetName, Folder, ObjectName
from bqsync.model.objects import Inventory, Kind
from bqsync.model.plan import Plan, Step, UnsyncableError
from bqsync.model.scratch import RunId, dataset_token, files_root, owner_of_file
from bqsync.planning.context import Context
from bqsync.planning.desired import Translator
from bqsync.planning.planner import make_plan
from bqsync.run.backups import check_backup_dataset, with_backups
from bqsync.run.inventory import read_inventory
from bqsync.run.orphans import find_orphans
from bqsync.run.readings import Purpose, fix_instant, with_readings
from bqsync.run.scheduler import Task, Work
from bqsync.run.session import Session


class RoundPlanner:
    """Reads and plans each round of a sync, with its backups. A restore overrides both methods."""

    def __init__(self, session: Session, purpose: Purpose = Purpose.SYNC) -> None:
        self.session, self._purpose = session, purpose

    def read(
        self, datasets: Inventory, run: RunId, uncopyable: frozenset[ObjectName] = frozenset()
    ) -> Context:
        check_backup_dataset(self.session, datasets.sides)
        fix_instant(self.session, datasets.sides[0])
        inventory = read_inventory(self.session, datasets, skip_unchanged=True)
        inventory = with_readings(self.session, inventory, self._purpose)
        filters = filter_warnings(self.session.settings, inventory.sides)
        warnings = (*inventory.warnings, *filters, *find_orphans(self.session).warnings)
        inventory = replace(inventory, warnings=warnings)
        translator = Translator(self.session.settings, inventory.sides)
        return make_context(self.session, inventory, translator, run, uncopyable)

    def plan(self, context: Context, *, scan: bool = True) -> Plan:
        return with_backups(self.session, context, decide(self.session, context, scan=scan))


def make_context(
    session: Session,
    inventory: Inventory,
    translator: Translator,
    run: RunId,
    uncopyable: frozenset[ObjectName],
) -> Context:
    return Context(
        settings=session.settings,
        inventory=_with_locations_and_files(session, inventory, translator),
        translator=translator,
        run=run,
        now=session.bigquery_time(),
        taken_over=frozenset(session.leases.taken_over),
        uncopyable=uncopyable,
    )


def decide(session: Session, context: Context, *, scan: bool) -> Plan:
    """Make the plan. Without `scan`, stop at the first one, which reads no table data."""
    plan = plan_with_fingerprints(session, context)[0] if scan else make_plan(context)
    return replace(plan, spent=session.budget.cost(plan.prices), as_of=session.as_of)


def plan_with_fingerprints(session: Session, context: Context) -> tuple[Plan, QueryResults]:
    """Take every fingerprint that the plan needs, and return the plan that follows from them."""
    plan = make_plan(context)
    results: dict[str, QueryResult] = {}
    # What is to be hashed can depend on who wrote a table, which is found out first.
    while new := take_fingerprints(session, _next_steps(plan, results)):
        results |= new
        plan = make_plan(context, results)
    return plan, results


def _next_steps(plan: Plan, results: QueryResults) -> Iterator[Step]:
    return (step for step in plan.steps if not step.conditional and step.id not in results)


def take_fingerprints(session: Session, steps: Iterable[Step]) -> dict[str, QueryResult]:
    """Run the fingerprint queries among these steps."""
    results: dict[str, QueryResult] = {}

    def take(step: Step, action: TakeFingerprints) -> Work[None]:
        results[step.id] = yield from session.jobs.read(
            step.id, step.subject.dataset, action.query, step.bytes_billed
        )

    tasks = [
        Task(id=step.id, work=partial(take, step, step.action))
        for step in steps
        if isinstance(step.action, TakeFingerprints)
    ]
    if tasks:
        session.run_all("comparing", tasks)
    return results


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
    if session.settings.needs_files(inventory.sides[0]) and session.settings.spec.copy_data:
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
            with suppress(UnsyncableError):
                references = translator.desired(match, source).references
                named.update(reference.destination.parent for reference in references)
    return named
