"""Work out the record that a plan leaves for each object."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from bqsync.compare import diff
from bqsync.compare.scans import is_protected
from bqsync.config.settings import Settings
from bqsync.model import actions
from bqsync.model.ledger import Entry, Intent, Record, Version, Write, definition_digest
from bqsync.model.matches import Match
from bqsync.model.names import ObjectName
from bqsync.model.objects import Kind, Object, Partition
from bqsync.model.partitioning import WHOLE
from bqsync.model.plan import MOVING, PartitionState, Risk, State, Step
from bqsync.model.scratch import RunId, digest
from bqsync.planning.builder import ObjectPlan
from bqsync.planning.context import Context
from bqsync.planning.recovery import recovery_limit_ms
from bqsync.read.recorded import is_recorded_source, rules_label, unchanged_sources
from bqsync.read.unchanged import options_digest, shallow_digest


def needs_intent(step: Step) -> bool:
    """Whether a step changes an object. A patch may also remove an earlier release's stamp."""
    is_index = step.subject.kind is Kind.INDEX
    return is_change(step) or is_index or isinstance(step.action, actions.UpdateTable)


def with_proven(match: Match, proven: dict[str, Entry]) -> Match:
    """Return the match with a record that has these partitions too."""
    return replace(match, record=_carried_over(match).with_entries(proven)) if proven else match


def planned_record(context: Context, plan: ObjectPlan) -> Record | None:
    """Return the record to write for an object, with an intent if the plan changes it."""
    match, state = plan.match, plan.outcome.state
    steps = [step for step in plan.all_steps if needs_intent(step)]
    if match is None or (match.source and match.source.unchanged):
        return None
    if not steps and (state.is_fault or state is State.SKIPPED or not plan.definition):
        return None
    record = _carried_over(match)
    if plan.is_held:
        # It only gains protection, so nothing more is known of its rows.
        unknown = Record(
            kind=match.kind, source=match.source_name, destination=match.destination_name
        )
        record = match.record if match.record and not match.record.is_reversed else unknown
        return replace(record, options="", given=plan.given, intent=None)
    table = match.destination
    if table and table.kind is not Kind.TABLE and definition_digest(table) == plan.definition:
        record = replace(record, copy=Version.of(table))
    if match.source and match.source.kind is Kind.TABLE:
        record = _with_comparison(context.settings, record, match, plan)
    if not (steps or record.partitions or match.is_own) and table and table.partitions:
        return None
    record = replace(
        record,
        given=plan.given,
        intent=_intent(context, match, plan, steps) if steps else None,
        reaches_ms=recovery_limit_ms(context.settings, plan, record),
        options=_options_to_skip_under(context.settings, match, plan),
    )
    return _as_restored(context, match, record) if context.settings.is_restore else record


def resumed_record(context: Context, match: Match, ready: Object, steps: Sequence[Step]) -> Record:
    """Return the record of a swap that an earlier run began, with that run's partitions."""
    record = match.record or Record(
        kind=Kind.TABLE, source=match.source_name, destination=match.destination_name
    )
    ledger, definition = match.sides.destination.ledger, definition_digest(ready)
    stored = ledger.records.get(record.key) if ledger else None
    begun = stored.intent if stored and stored.source == record.source else None
    intent = Intent(
        definition=definition,
        partitions=begun.partitions if begun and begun.definition == definition else {},
        writes=tuple(_writes(steps, match.destination_name)),
        project=context.settings.job_project(match.sides.destination.name),
    )
    return replace(record, kind=Kind.TABLE, intent=intent, options="", is_reversed=False)


def _carried_over(match: Match) -> Record:
    """Return what still holds of the object's record, for both sides as they are now."""
    source, table, old = match.source, match.destination, match.record
    is_described = bool(old and table and old.describes(table))
    entries = dict(old.partitions) if old and is_described else {}
    if table and table.has_one_time:
        # After a write, an edit would no longer show.
        entries = match.own_partitions.copy()
    if not (source and is_recorded_source(match, source)):
        entries = {n: replace(e, source=None) for n, e in entries.items() if e.destination}
    original = Version.of(source)
    if is_protected(match) or not (old and old.original.definition == original.definition):
        entries = {name: replace(entry, fingerprint="") for name, entry in entries.items()}
    # Rows have entries of their own, so naming a table here claims none of them.
    is_known = table is not None and (is_described or table.kind is Kind.TABLE)
    return Record(
        kind=match.kind,
        source=match.source_name,
        destination=match.destination_name,
        original=original,
        copy=Version.of(table) if is_known else old.copy if old and table else Version(),
        partitions=entries,
        rules=rules_label(source),
        given=old.given if old else frozenset(),
        refused_ms=old.refused_ms if old else 0,
        intact_ms=old.intact_ms if old else 0,
        recovery_ms=old.recovery_ms if old else 0,
        written_ms=(old and old.written_ms) or (table.modified_ms if table else 0),
    )


def _with_comparison(settings: Settings, record: Record, match: Match, plan: ObjectPlan) -> Record:
    """Add the partitions that were found equal, and those of which a filter keeps no row."""
    source, table = match.source, match.destination
    assert source
    existing, stored = table.partitions if table else {}, source.stored_partitions
    empty = {
        n: Entry(p) for n, p in stored.items() if n not in source.partitions and n not in existing
    }
    entries = {**record.partitions, **empty, **(plan.changes.equal if plan.changes else {})}
    entries = {name: entry for name, entry in entries.items() if name in stored or name in existing}
    # Every run hashes a subset, and a refresh with no change must write nothing.
    if is_protected(match) or source.is_in_subset:
        entries = {name: replace(entry, fingerprint="") for name, entry in entries.items()}
    record = replace(record, partitions=entries)
    own = record.own_partitions(table) if table else {}
    in_sync = own.keys() & unchanged_sources(replace(match, record=record), source).keys()
    outside = plan.changes.outside if plan.changes else ()
    newest_ms = max((partition.modified_ms for partition in existing.values()), default=0)
    return replace(
        record,
        shallow=shallow_digest(settings) if any(e.shallow for e in entries.values()) else "",
        behind=tuple(name for name in outside if name not in in_sync or not _stays(plan, name)),
        intact_ms=table.modified_ms if table and len(own) == len(existing) else record.intact_ms,
        refused_ms=record.refused_ms or newest_ms if plan.outcome.code == "mass-delete" else 0,
    )


def _stays(plan: ObjectPlan, name: str) -> bool:
    return plan.outcome.partitions.get(name) is PartitionState.OUTSIDE and (
        plan.outcome.state is not State.REPLACED
    )


def _intent(context: Context, match: Match, plan: ObjectPlan, steps: Sequence[Step]) -> Intent:
    source, states, name = match.source, plan.outcome.partitions, match.destination_name
    writes = tuple(_writes(steps, name))
    rewrites_all = any(WHOLE in write.partitions for write in writes)
    recopied = plan.changes.recopied if plan.changes else ()
    partitions: dict[str, Entry] = {}
    for id_, state in states.items() if source else ():
        assert source
        if state is PartitionState.REMOVED:
            partitions[id_] = Entry()
        elif id_ in source.partitions and (state in MOVING or rewrites_all):
            rows = Partition(source.partitions[id_].rows, 0, 0)
            partitions[id_] = Entry(source.stored_partitions[id_], rows, recopied=id_ in recopied)
    if source and (rewrites_all or partitions):
        emptied = source.stored_partitions.keys() - source.partitions.keys()
        partitions |= {id_: Entry(source.stored_partitions[id_]) for id_ in emptied}
    return Intent(
        definition=plan.definition,
        partitions=partitions,
        writes=writes,
        project=context.settings.job_project(name.parent),
    )


def _writes(steps: Sequence[Step], table: ObjectName) -> Iterator[Write]:
    """Yield the jobs that publish rows, with those that stand in if BigQuery refuses one."""
    for step in (each for first in steps for each in (first, *first.fallback)):
        names = actions.partitions_written(step.action, table)
        if names and not isinstance(step.action, actions.Drop):
            yield Write(digest(step.id), names)


def _options_to_skip_under(settings: Settings, match: Match, plan: ObjectPlan) -> str:
    """Return the digest of the options if the next run may go by modified times alone.

    Each run must repeat a warning. Row policies and foreign keys can change while times stay.
    """
    plain = all(o.row_policies == () and not diff.foreign_keys(o.resource) for o in match.objects)
    if not plain or not plan.in_sync or plan.outcome.warnings:
        return ""
    has_key = any(found.key for found in match.objects)
    return options_digest(settings, match, is_protected=has_key or is_protected(match))


def _as_restored(context: Context, match: Match, record: Record) -> Record | None:
    """Return the record of a restored copy, whose rows are ours but match no known source.

    What was someone else's when it was backed up gets none, and so is theirs again.
    """
    source = context.copy_of.get(match.key)
    if source is None or record.intent is None:
        return None

    def unmatched(entries: dict[str, Entry]) -> dict[str, Entry]:
        return {name: Entry(None, entry.destination) for name, entry in entries.items()}

    return replace(
        record,
        source=source,
        original=Version(),
        recovery_ms=0,
        partitions=unmatched(dict(record.partitions)),
        intent=replace(record.intent, partitions=unmatched(dict(record.intent.partitions))),
        options="",
    )


def is_change(step: Step) -> bool:
    """Whether a step changes a table, view or routine in more than bqsync's own labels."""
    if step.risk is Risk.READ or step.tidy or step.subject.kind in (Kind.DATASET, Kind.INDEX):
        return False
    match step.action:
        case actions.Extract() | actions.Export() | actions.MoveFiles():
            return False
        case actions.UpdateTable(changes=changes):
            return bool(changes)
        case actions.Copy(destination=piece) | actions.Load(destination=piece):
            return not RunId.of_staging(piece.table.name)
        case (
            actions.CreateTable(table=table)
            | actions.Clone(table=table)
            | actions.CopyToStaging(table=table)
            | actions.ChangeRows(table=table)
            | actions.PutRowPolicy(table=table)
        ):
            return not RunId.of_staging(table.name)
        case _:
            return True
