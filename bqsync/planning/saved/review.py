"""Hold a fresh plan against the saved one, and find each object that goes beyond it.

Work that the saved plan lacks is skipped. Work that it has is refused if what was reviewed is no
longer true. Partitions and grants that it lacks are left out as they are planned.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from bqsync.compare import diff
from bqsync.model.matches import Match
from bqsync.model.objects import Kind, Object
from bqsync.model.partitioning import WHOLE, partitions_named
from bqsync.model.plan import (
    EDITED,
    NOT_OURS,
    Outcome,
    PartitionState,
    State,
    Subject,
    UnsyncableError,
)
from bqsync.model.words import counted
from bqsync.planning.builder import ObjectPlan
from bqsync.planning.context import Context
from bqsync.planning.saved.file import NOT_IN_PLAN, Assumed, Intention
from bqsync.planning.saved.intentions import (
    assumed_of,
    definition_of,
    property_digests,
    rows_in,
    rows_kept,
)
from bqsync.read.resources import has_expired

_WRITTEN = (PartitionState.COPIED, PartitionState.REMOVED)
# The keys that `definition_of` adds to a resource.
_WORDS = {"rowAccessPolicies": "row policies", "creationTime": "training"}


def beyond_saved_plan(
    context: Context, matches: Sequence[Match], plans: Mapping[Subject, ObjectPlan]
) -> dict[Subject, UnsyncableError]:
    """Return the objects that must be left as they are, by `Match.key`."""
    if context.saved is None:
        return {}
    found = {
        m.key: _objection(context, plans[m.key].match or m, plans[m.key], context.saved.get(m.key))
        for m in matches
    }
    return {key: error for key, error in found.items() if error}


def within_saved_plan(context: Context, plan: ObjectPlan) -> ObjectPlan:
    """Refuse to create a dataset or finish a swap, unless the saved plan has that."""
    if context.saved is None or not plan.outcome.state.is_change:
        return plan
    saved, outcome = context.saved.get(plan.subject), plan.outcome
    if saved is None or saved.state is not outcome.state:
        error = _refusal("destination-changed", f"it has changed since the plan: {outcome.reason}")
    elif _old_table_changed(context, saved):
        error = _refusal("destination-changed", "the table to replace has changed since the plan")
    else:
        return plan
    return replace(plan, outcome=outcome.with_losses(())).given_up(error)


def noting_deferred(outcome: Outcome) -> Outcome:
    """Say of a table that some of its partitions are left for the next plan."""
    names = [name for name, found in outcome.partitions.items() if found is PartitionState.DEFERRED]
    if not names:
        return outcome
    note = f"not in the saved plan: the changes to {partitions_named(names)}"
    if outcome.state is State.UNCHANGED:
        return replace(outcome, state=State.SKIPPED, reason=note, code=NOT_IN_PLAN)
    return replace(outcome, warnings=(*outcome.warnings, note))


def _old_table_changed(context: Context, saved: Intention) -> bool:
    """Whether the table that a swap would drop holds other rows than it did."""
    found = (o for sides in context.inventory.sides for o in sides.destination.objects)
    old = next((o for o in found if o.kind is Kind.TABLE and o.name == saved.subject.name), None)
    if old is None or saved.assumed is None:
        return False
    now, then = (
        {name: (p.rows, p.modified_ms) for name, p in table.partitions.items()}
        for table in (old, saved.assumed)
    )
    return not now.items() <= then.items()


def _objection(
    context: Context, match: Match, plan: ObjectPlan, saved: Intention | None
) -> UnsyncableError | None:
    outcome, writes = plan.outcome, bool(plan.steps or plan.removals or plan.finish)
    if saved and saved.is_work and (saved.definition or saved.state is State.REMOVED):
        review = _Review(context, match, outcome, saved)
        if outcome.state is State.REFUSED and outcome.code in (EDITED, NOT_OURS):
            # `apply` takes no --allow-overwrite, so the way out is a new plan.
            return review.changed_destination()
        if not writes and outcome.state is not State.UNCHANGED:
            return None
        return review.refusal()
    if outcome.state is State.UNCHANGED:
        # Even an earlier release's stamp is removed only if the saved plan says so.
        return UnsyncableError("", "", State.UNCHANGED) if writes and not saved else None
    if saved and saved.state.is_fault and (writes or outcome.state.is_change):
        return _refusal(NOT_IN_PLAN, f"it was {saved.state} in the saved plan: {saved.reason}")
    if writes or (outcome.state is State.REFUSED and not saved):
        return UnsyncableError(
            NOT_IN_PLAN, f"not in the saved plan: {outcome.reason}", State.SKIPPED
        )
    return None


@dataclass(frozen=True)
class _Review:
    """One object's fresh `outcome`, and what was `saved` for it."""

    context: Context
    match: Match
    outcome: Outcome
    saved: Intention

    def refusal(self) -> UnsyncableError | None:
        if change := self._source_change():
            return _refusal("definition-changed", change)
        if self.outcome.state is State.UNCHANGED:
            return None
        if refusal := self.changed_destination():
            return refusal
        if self.outcome.state is State.REPLACED and self.saved.state is not State.REPLACED:
            return _refusal("greater-loss", f"it would now be replaced, as {self.outcome.reason}")
        return self._greater_loss()

    def changed_destination(self) -> UnsyncableError | None:
        if changes := [*self._destination_changes()]:
            reason = f"the destination has changed since the plan: {'; '.join(changes)}"
            return _refusal("destination-changed", reason)
        return None

    def _source_change(self) -> str | None:
        reviewed = self.saved.definition
        if self.saved.state is State.REMOVED:
            return "it was to be removed, but the source has it now" if self.match.source else None
        if self.match.source is None:
            return "it has gone from the source since the plan, and would now be removed"
        current = definition_of(self.context, self.match)
        if reviewed is None or current is None or current == reviewed:
            return None
        if current.get("rules") != reviewed.get("rules"):
            return "its rules, or the salt of its masks, are not those of the plan"
        changed = _differing(property_digests(reviewed), property_digests(current))
        return f"the source has changed since the plan: its {_words(changed)}"

    def _destination_changes(self) -> Iterator[str]:
        assumed, found = self.saved.assumed, self.match.destination
        if found is None:
            # A view is dropped before it is replaced.
            if assumed and not (self._was_begun and self.saved.state is State.REPLACED):
                yield "it was dropped"
            return
        if assumed is None or assumed.created_ms != found.created_ms:
            record = self.match.record
            if not (self._makes_it_anew and record and record.describes(found)):
                yield "it was created again" if assumed else "it was created"
                return
        elif properties := self._changed_properties(assumed, found):
            yield f"its {_words(properties)}"
        if found.streaming and not (assumed and assumed.streaming):
            yield "rows were streamed into it"
        if names := self._changed_partitions(assumed, found):
            yield partitions_named(names)

    @property
    def _makes_it_anew(self) -> bool:
        return self.saved.state in (State.CREATED, State.REPLACED) or self.saved.whole_table

    def _changed_properties(self, assumed: Assumed, found: Object) -> list[str]:
        current = assumed_of(found).properties
        changed = _differing(assumed.properties, current)
        if not self._was_begun:
            return changed
        if self.saved.copy and found.partitions != assumed.partitions:
            # Jobs reset a table's properties, which are put right only at the end.
            return []
        intended = property_digests(self.saved.definition or {})
        # BigQuery works out a view's schema by itself.
        derived = ("schema",) if found.kind is Kind.VIEW else ()
        return [k for k in changed if current.get(k) != intended.get(k) and k not in derived]

    def _changed_partitions(self, assumed: Assumed | None, found: Object) -> list[str]:
        """Return the partitions that changed since the plan, other than by the plan's own work."""
        before, now = assumed.partitions if assumed else {}, found.partitions

        def is_explained(name: str) -> bool:
            if name not in now:
                removed = self._was_begun and (name in self.saved.remove or self._makes_it_anew)
                expired = has_expired(found.resource, found.partitioning, name, self.context.now)
                return removed or expired
            old, new = before.get(name), now[name]
            if old and (old.rows, old.modified_ms) == (new.rows, new.modified_ms):
                return True
            is_planned = name in self.saved.copy or self.saved.whole_table
            is_own = name in self.match.own_partitions
            if self.outcome.state is State.REFUSED:
                return is_own
            all_go = self.outcome.state in (State.REMOVED, State.REPLACED)
            is_kept = not all_go and self.outcome.partitions.get(name) not in _WRITTEN
            return is_kept or (is_planned and is_own and self._was_begun)

        return [name for name in {*before, *now} if not is_explained(name)]

    @property
    def _was_begun(self) -> bool:
        """Whether the ledger shows that a run began to change the object, and did not finish."""
        ledger, record = self.match.sides.destination.ledger, self.match.record
        stored = ledger.records.get(record.key) if ledger and record else None
        return stored is not None and stored.intent is not None

    def _greater_loss(self) -> UnsyncableError | None:
        tables = [table for table in (self.match.destination, self.saved.assumed) if table]
        for name, kept in rows_kept(self.match, self.outcome).items():
            lost = max(rows_in(table, name) for table in tables) - kept
            if lost > (shown := self.saved.rows_lost.get(name, 0)):
                return _greater_loss(lost, shown, name)
        return None


def _greater_loss(rows: int, shown: int, partition: str = WHOLE) -> UnsyncableError:
    where = f" of partition {partition}" if partition else ""
    reason = f"it would now lose {counted(rows, 'row')}{where}, and the plan showed {shown:,}"
    return _refusal("greater-loss", reason)


def _refusal(code: str, reason: str) -> UnsyncableError:
    return UnsyncableError(code, f"{reason}; make a new plan")


def _differing(one: Mapping[str, str], other: Mapping[str, str]) -> list[str]:
    return sorted(key for key in {*one, *other} if one.get(key) != other.get(key))


def _words(properties: Sequence[str]) -> str:
    return diff.describe({_WORDS.get(key, key): None for key in properties})
