"""Plan a destination dataset itself, and warn of the quotas and storage that a plan uses."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil

from bqsync.config.settings import Settings
from bqsync.errors import Failure, ServiceError
from bqsync.model import actions
from bqsync.model.ledger import Record, record_key
from bqsync.model.names import DatasetName
from bqsync.model.objects import Kind, Sides
from bqsync.model.plan import Outcome, Risk, State, Step, Subject, UnsyncableError
from bqsync.model.schema import Json, merge_patch, without
from bqsync.model.words import counted
from bqsync.planning import kept_labels
from bqsync.planning.access import first_entries, lacking
from bqsync.planning.builder import ObjectPlan, PlanBuilder
from bqsync.planning.context import Context
from bqsync.planning.given import Given, item
from bqsync.planning.guards import refused_since_ms
from bqsync.planning.swaps import remove_leftovers
from bqsync.session.session import Session
from bqsync.sql.ddl.tables import alter_schema
from bqsync.state.labels import MAX_LABELS, is_detached, users_labels

# What follows the source, and what each is called. The other settings are copied only once.
_FOLLOWED = {
    "defaultCollation": "default collation",
    "defaultPartitionExpirationMs": "default partition expiry",
    "defaultRoundingMode": "default rounding mode",
    "defaultTableExpirationMs": "default table expiry",
    "description": "description",
    "friendlyName": "friendly name",
}
_DATASET_SETTINGS = (*_FOLLOWED, "isCaseInsensitive", "maxTimeTravelHours", "storageBillingModel")
# The first letter of a setting's digest among those that bqsync gave.
_SETTING = "s"
# The lease and the mark of a detach each need a label.
_MOST_LABELS = MAX_LABELS - 2
_PROJECT_ACCESS = (
    {"role": "READER", "specialGroup": "projectReaders"},
    {"role": "WRITER", "specialGroup": "projectWriters"},
)
_TIME_TRAVEL_HOURS, _FAIL_SAFE_DAYS = 168, 7


@dataclass(frozen=True, slots=True)
class UpdateDataset(actions.OwnAction):
    """A patch of a dataset's description, labels and defaults. None removes one."""

    dataset: DatasetName
    changes: Json

    def describe(self) -> tuple[str, str]:
        return "update", f"set its {_named(self.changes)}"

    def perform(self, session: Session, step: str) -> None:
        try:
            session.connection.catalog.patch_dataset(self.dataset, self.changes)
        except ServiceError as error:
            if error.failure is not Failure.DENIED:
                raise
            raise actions.NotAllowedError(
                f"its {_named(self.changes)} could not be updated: {error}; "
                "grant BigQuery Data Owner on it"
            ) from error

    def sql(self, *, repeatable: bool) -> actions.Ddl:
        # ALTER SCHEMA replaces all the labels, and so would end a lease or a detach.
        gaps = (
            [actions.Gap(f"set the labels of {self.dataset}")] if "labels" in self.changes else []
        )
        return [*alter_schema(self.dataset, without(self.changes, "labels")), *gaps]


def plan_metadata(
    builder: PlanBuilder, context: Context, sides: Sides, after: Sequence[str]
) -> None:
    """Have a dataset's description, labels and defaults follow its source's.

    A setting that the source lacks is removed only if bqsync gave it. The step comes `after` the
    tables, which were planned for the old defaults. Later runs undo the new ones on each table.
    """
    settings, source, destination = context.settings, sides.source, sides.destination
    given = Given.to(settings, sides, Kind.DATASET, destination.name)
    changes: Json = {}
    items = {each for each in builder.build().given if not each.startswith(_SETTING)}
    for key in _FOLLOWED:
        wanted, held = source.get(key) or None, destination.get(key) or None
        if wanted != held and (wanted or item(_SETTING, key, held) in given.items):
            changes[key] = wanted
        items |= {item(_SETTING, key, wanted)} if wanted else set()
    kept = kept_labels.kept(settings, destination.labels)
    labels = kept_labels.copied(settings, source.labels) | kept
    if patch := merge_patch(users_labels(destination.labels), labels):
        if len(labels) > _MOST_LABELS:
            builder.warn(f"its labels are not synced, as over {_MOST_LABELS} leave bqsync no room")
        else:
            changes["labels"] = patch
    saved = None if context.saved is None else context.saved.get(builder.build().subject)
    if context.saved is not None and not (saved and saved.is_work):
        return
    if changes and not context.runner.calls_api:
        # The script's caller may not be allowed to, and its first error would stop it.
        builder.warn(f"only a sync updates its {_named(changes)}")
        return
    builder.note(given=frozenset(items))
    if changes:
        reason, update = f"{_named(changes)} changed", UpdateDataset(destination.name, changes)
        builder.add("describe", update, reason, Risk.OVERWRITE, after=tuple(after))
        builder.note_change(reason)


def _named(changes: Json) -> str:
    return ", ".join(_FOLLOWED.get(key, key) for key in changes)


def dataset_record(sides: Sides, dataset: ObjectPlan, members: Sequence[ObjectPlan]) -> Record:
    old = sides.records.get(record_key(Kind.DATASET, sides.destination.name))
    refused = any(plan.outcome.code == "mass-delete" and plan.is_held for plan in members)
    adds = any(plan.outcome.state is State.CREATED for plan in members)
    return Record(
        kind=Kind.DATASET,
        source=sides.source.name,
        destination=sides.destination.name,
        given=dataset.given,
        refused_ms=refused_since_ms(sides) if refused and (adds or (old and old.refused_ms)) else 0,
        stamped_ms=old.stamped_ms if old else 0,
    )


def plan_dataset(context: Context, sides: Sides) -> ObjectPlan:
    """Create the destination dataset, or remove what earlier runs left in it."""
    name = sides.destination.name
    subject = Subject(Kind.DATASET, name)
    outcome = Outcome(subject=subject, source=sides.source.name, state=State.UNCHANGED)
    builder = PlanBuilder(ObjectPlan(outcome=outcome))
    if sides.problem:
        return builder.build().given_up(UnsyncableError("unreadable", sides.problem, State.FAILED))
    if is_detached(sides.destination.labels):
        reason = (
            f"{name} was detached, and may hold newer data than its source; remove the job that "
            "runs this sync, or fail back with --reverse; only if the source is the good copy, "
            f"run `bqsync detach {sides.pair} --undo`"
        )
        return builder.build().given_up(UnsyncableError("detached", reason))
    if sides.destination.resource is None:
        is_closed = lacking(_PROJECT_ACCESS, (sides.source.resource or {}).get("access", ()))
        if not context.runner.calls_api and is_closed:
            reason = (
                f"SQL would create it open to its project, which {sides.source.name} is not; "
                "first create it by a sync with --no-copy-data"
            )
            return builder.build().given_up(UnsyncableError("public", reason))
        reason = "missing at the destination"
        builder.then(
            "create", actions.CreateDataset(name, _new_dataset(context, sides)), reason, Risk.ADD
        )
        builder.conclude(State.CREATED, reason)
        if sides.source.default_key:
            builder.warn("its tables keep their keys, but the dataset is given no default key")
    else:
        remove_leftovers(builder, context, sides)
    return builder.build()


def with_new_datasets(context: Context) -> Context:
    """Return the context as it will be once the missing destinations exist."""
    all_sides = tuple(
        replace(
            sides, destination=replace(sides.destination, resource=_new_dataset(context, sides))
        )
        if sides.destination.resource is None
        else sides
        for sides in context.inventory.sides
    )
    return replace(context, inventory=replace(context.inventory, sides=all_sides))


def _new_dataset(context: Context, sides: Sides) -> Json:
    resource = {key: value for key in _DATASET_SETTINGS if (value := sides.source.get(key))}
    # SQL cannot set an access list, so a script creates only what may have the default one.
    if sides.destination.caller and context.runner.calls_api:
        resource["access"] = first_entries(sides)
    labels = kept_labels.copied(context.settings, sides.source.labels)
    return (
        resource | {"location": sides.destination.location} | ({"labels": labels} if labels else {})
    )


def extract_quota_warnings(settings: Settings, steps: Iterable[Step]) -> Iterator[str]:
    """Say how many days each project needs for its extracts, if that is more than one."""
    extracted: Counter[str] = Counter()
    for step in steps:
        if isinstance(step.action, actions.Extract):
            extracted[settings.job_project(step.subject.dataset, True)] += step.action.size_bytes
    for project, size_bytes in extracted.items():
        quotas = size_bytes / settings.extract_bytes_per_day
        if quotas > 1:
            yield (
                f"the extracts need {quotas:.1f} times the daily quota of {project}, so the copy "
                f"takes about {ceil(quotas)} days; run the sync each day, and it keeps the tables "
                "and partitions that are done; if the quota is higher, give --extract-bytes-per-day"
            )


def physical_billing_warnings(all_sides: Iterable[Sides], steps: Sequence[Step]) -> Iterator[str]:
    """Name the destinations that go on paying for staging tables after they are dropped."""
    datasets = [s.destination for s in all_sides]
    if not (physical := [d for d in datasets if d.get("storageBillingModel") == "PHYSICAL"]):
        return
    planned = [step.action for step in steps]
    staged = {action.table for action in planned if isinstance(action, actions.DropStaging)}
    staged -= {action.staging for action in planned if isinstance(action, actions.MarkReady)}
    counts = Counter(table.parent for table in staged)
    for dataset in (dataset for dataset in physical if counts[dataset.name]):
        hours = int(str(dataset.get("maxTimeTravelHours") or _TIME_TRAVEL_HOURS))
        days = hours // 24 + _FAIL_SAFE_DAYS
        yield (
            f"{dataset.name} has physical storage billing, so the rows that this run replaces, and "
            f"the {counted(counts[dataset.name], 'staging table')} that it drops, are billed for "
            f"up to {days} days more; the estimate leaves that out"
        )
