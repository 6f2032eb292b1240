"""Plan the steps that write the ledger: an intent before each change, and a result after it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from bqsync.model import actions
from bqsync.model.ledger import Record, Version
from bqsync.model.objects import Kind, Sides
from bqsync.model.plan import MINIMUM_BILLED_BYTES, Risk, Step
from bqsync.planning.builder import ObjectPlan, PlanBuilder, work_ids
from bqsync.planning.context import Context
from bqsync.planning.given import UNKEYED
from bqsync.planning.records import needs_intent, planned_record
from bqsync.read.unchanged import may_skip_unchanged
from bqsync.sql.metadata import TABLES_PER_QUERY
from bqsync.state.labels import MARK_LABELS, removal_patch
from bqsync.state.ledger import compaction_statement, ledger_resource

# Until a table has its result, only the account that ran its jobs can tell what they wrote.
_BYTES_PER_BATCH = 10 * 2**30


class LedgerPlanner:
    """Plans the records of one pair. `members` are the plans of its objects."""

    def __init__(
        self, context: Context, sides: Sides, dataset: ObjectPlan, members: Sequence[ObjectPlan]
    ) -> None:
        self._context, self._sides, self._dataset = context, sides, dataset
        self._ledger = sides.destination.ledger
        self._may_skip = may_skip_unchanged(context.settings, sides)
        planned = ((plan, plan.record or planned_record(context, plan)) for plan in members)
        self._records = [
            (plan, record)
            for plan, record in (planned if self._ledger else ())
            if record and (_changes(plan, record) or self._is_news(record, plan))
        ]
        if all(self._only_lets_skip(plan, record) for plan, record in self._records):
            self._records = []
        own = dataset.record
        self._own = own if own and self._ledger and self._is_news(own, dataset) else None
        if self._own and self._announced(self._own) != self._own:
            self._records.append((dataset, self._own))
        self._refused = sum(plan.outcome.state.is_fault for plan in members)
        self._first: tuple[str, ...] = ()

    def first_steps(self) -> list[Step]:
        """Return the steps that create the ledger and record what the run is about to do."""
        ledger, own = self._ledger, self._own
        if ledger is None or not (self._records or own):
            return []
        builder = PlanBuilder(replace(self._dataset, steps=()))
        intents = [(plan, record) for plan, record in self._records if _changes(plan, record)]
        if not ledger.exists:
            key = self._like.key_on_demand or self._like.key
            create = actions.CreateLedger(ledger.table, ledger_resource(key))
            builder.then("create ledger", create, "bqsync records what it writes", Risk.ADD)
        if records := tuple(map(self._announced, filter(None, [own, *(r for _, r in intents)]))):
            steps = [step for plan, _ in intents for step in plan.all_steps if needs_intent(step)]
            builder.then(
                "record intent",
                actions.WriteRecords(ledger=ledger.table, like=self._like, records=records),
                "so that a killed run's writes are known",
                Risk.ADD,
                conditional=not own and all(step.conditional for step in steps),
            )
        self._first = builder.ready
        return [*builder.steps]

    def guarded(self, step: Step) -> Step:
        """Make a step wait for the intent, if it changes something that is recorded."""
        if self._first and (needs_intent(step) or isinstance(step.action, actions.ChangeAccess)):
            return replace(step, needs=tuple(dict.fromkeys((*step.needs, *self._first))))
        return step

    def last_steps(self, steps: Sequence[Step]) -> list[Step]:
        """Return the steps that record the results of the dataset's `steps`, and tidy up."""
        ledger, dataset = self._ledger, self._sides.destination
        if ledger is None or not self._records:
            return []
        builder = PlanBuilder(replace(self._dataset, steps=(), ready=self._first))
        batches = [*self._batches()]
        for number, batch in enumerate(batches, 1):
            is_last = number == len(batches)
            waits = (
                (*steps, *builder.steps) if is_last else (s for p, _ in batch for s in p.all_steps)
            )
            reads = any(record.intent and record.kind is Kind.TABLE for _, record in batch)
            write = actions.WriteRecords(
                ledger=ledger.table,
                like=self._like,
                records=tuple(record for _, record in batch),
                as_results=True,
                ends=self._sides.pair if is_last else None,
                refused=self._refused,
            )
            builder.add(
                f"record results {number}",
                write,
                "the next run need read only what has changed since",
                Risk.ADD,
                after=work_ids(waits),
                bytes_billed=2 * MINIMUM_BILLED_BYTES if reads else 0,
            )
        last = work_ids(builder.steps)
        if sql := compaction_statement(ledger):
            compact = actions.CompactLedger(ledger.table, replace(self._like, sql=sql))
            reason, cost = "most of its rows are superseded", MINIMUM_BILLED_BYTES
            builder.add("compact ledger", compact, reason, Risk.ADD, needs=last, bytes_billed=cost)
        if labels := removal_patch(dataset.labels, MARK_LABELS):
            unmark = actions.SetLabels(dataset.name, labels)
            builder.add("remove mark", unmark, "the ledger replaces it", Risk.ADD, needs=last)
        return [*builder.steps]

    def _announced(self, record: Record) -> Record:
        """Return a record as it is before its steps: what they revoke still counts as given."""
        old = self._sides.records.get(record.key)
        return replace(record, given=(record.given - {UNKEYED}).union(old.given if old else ()))

    def _batches(self) -> Iterator[list[tuple[ObjectPlan, Record]]]:
        batch: list[tuple[ObjectPlan, Record]] = []
        size_bytes = 0
        for plan, record in self._records:
            batch.append((plan, record))
            size_bytes += sum(step.bytes_moved for step in plan.steps)
            if len(batch) == TABLES_PER_QUERY or size_bytes >= _BYTES_PER_BATCH:
                yield batch
                batch, size_bytes = [], 0
        if batch:
            yield batch

    @property
    def _like(self) -> actions.Query:
        """The location and keys of a statement on the ledger."""
        home = self._context.inventory.state or self._sides.destination
        key = self._context.settings.destination_query_key
        return actions.Query("", home.location, key_on_demand=home.default_key or key)

    def _only_lets_skip(self, plan: ObjectPlan, record: Record) -> bool:
        """Whether all that is new is that the object may be skipped, as after a warning.

        That waits for a run with more to record, so that the run after a change writes nothing.
        """
        stored = self._ledger.records.get(record.key) if self._ledger else None
        if stored is None or stored.options or _changes(plan, record):
            return False
        return not self._is_news(replace(record, options=""), plan)

    def _is_news(self, record: Record, plan: ObjectPlan) -> bool:
        """Whether a record says anything of use that the ledger does not."""
        stored = self._ledger.records.get(record.key) if self._ledger else None
        if stored is None:
            if record.kind is not Kind.DATASET:
                return True
            # A dataset's first record ends the time in which shared entries count as given.
            copies_access = self._context.settings.access != "none" and self._records
            notes = record.given, record.refused_ms, record.stamped_ms, copies_access
            return any(notes)
        if plan.match and plan.match.record and plan.match.record.is_reversed:
            return True
        if any(stored.partitions.get(name) != entry for name, entry in record.partitions.items()):
            return True
        one, other = (replace(each, partitions={}) for each in (record, stored))
        if not (self._may_skip and record.options):
            one, other = map(_without_times, (one, other))
        return one != other


def _changes(plan: ObjectPlan, record: Record) -> bool:
    """Whether the plan changes its object. One that is held only gains protection."""
    return bool(record.intent) or (plan.is_held and any(map(needs_intent, plan.steps)))


def _without_times(record: Record) -> Record:
    """Leave out what serves only to skip an object."""
    original, copy = (Version(v.definition, v.created_ms) for v in (record.original, record.copy))
    return replace(record, original=original, copy=copy, options="", behind=())
