"""Plan `bqsync destroy`: drop what a pair wrote, forget it, and delete a dataset made for it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from bqsync.compare.scans import Comparing, RunScans, conclude, together
from bqsync.model import actions
from bqsync.model.matches import Match, match_objects
from bqsync.model.names import DatasetName
from bqsync.model.objects import Kind, Sides
from bqsync.model.plan import (
    MINIMUM_BILLED_BYTES,
    NOT_OURS,
    HeldError,
    Loss,
    Outcome,
    Plan,
    Prices,
    Risk,
    State,
    Subject,
    UnsyncableError,
)
from bqsync.model.scratch import LEDGER
from bqsync.planning.builder import ObjectPlan, PlanBuilder
from bqsync.planning.context import Context
from bqsync.planning.ownership import check_ownership
from bqsync.planning.swaps import drop_of, remove_leftovers
from bqsync.session.session import Session
from bqsync.sql.templates import render
from bqsync.state.labels import is_detached, replaced_by, was_created_for


@dataclass(frozen=True, slots=True)
class DeleteDataset(actions.OwnAction):
    """Delete a dataset. BigQuery refuses if anything has been put in it since the plan."""

    dataset: DatasetName

    def describe(self) -> tuple[str, str]:
        return "drop", "delete the empty dataset"

    def perform(self, session: Session, step: str) -> None:
        session.connection.catalog.delete_empty_dataset(self.dataset)
        session.leases.forget(self.dataset)


def plan_destroy(context: Context, run: RunScans, shared: Collection[DatasetName]) -> Plan:
    """Return the plan for every pair. A scan runs only where metadata cannot rule out an edit.

    The ledgers in the datasets `shared` also hold records of other datasets.
    """
    all_sides = context.inventory.sides
    plans = [plan for sides in all_sides for plan in _plan_pair(context, sides, run, shared)]
    return Plan(
        pairs=tuple(sides.pair for sides in all_sides),
        source_location="",
        destination_location=all_sides[0].destination.location if all_sides else "",
        outcomes=tuple(plan.outcome.with_losses(plan.steps) for plan in plans),
        steps=tuple(step for plan in plans for step in plan.steps),
        prices=Prices(context.settings.price_per_tib, 0),
    )


def _plan_pair(
    context: Context, sides: Sides, run: RunScans, shared: Collection[DatasetName]
) -> list[ObjectPlan]:
    dataset = sides.destination
    builder = _builder(Subject(Kind.DATASET, dataset.name), sides)
    if sides.problem:
        error = UnsyncableError("unreadable", sides.problem, State.FAILED)
        return [builder.build().given_up(error)]
    if is_detached(dataset.labels):
        reason = (
            "it was detached, and may be the only place that holds its data; to destroy it, "
            f"first run `bqsync detach {sides.pair} --undo`"
        )
        return [builder.build().given_up(UnsyncableError("detached", reason))]
    members = conclude(together([_plan_object(context, m) for m in match_objects(sides)]), run)
    remove_leftovers(builder, context, sides)
    own = {record.destination for record in sides.records.values()}
    ready = [table for table in dataset.staging if replaced_by(table)]
    for table in (table for table in ready if replaced_by(table) in own):
        reason = "a killed run left it"
        builder.add(f"drop {table.name.name}", drop_of(table), reason, Risk.DESTROY)
    builder.wait_for(step.id for plan in (*members, builder.build()) for step in plan.steps)
    staying = [plan for plan in members if plan.outcome.state is not State.REMOVED]
    is_shared = dataset.name in shared or any(replaced_by(table) not in own for table in ready)
    keeps_ledger = _forget(builder, context, sides, staying, is_shared=is_shared)
    if not was_created_for(dataset.labels, sides.pair):
        builder.conclude(State.UNCHANGED, "it stays, as no sync of this pair created it")
    elif staying or is_shared or keeps_ledger:
        builder.conclude(State.UNCHANGED, "it stays, as it is not empty")
    else:
        reason = "bqsync created it, and nothing is left in it"
        builder.then("delete", DeleteDataset(dataset.name), reason, Risk.DESTROY)
        builder.conclude(State.REMOVED, reason)
    return [*members, builder.build()]


def _plan_object(context: Context, match: Match) -> Comparing[ObjectPlan]:
    found = match.destination
    assert found
    builder = _builder(match.subject, match.sides)
    builder.note(match=match)
    try:
        if reason := context.settings.why_not_selected(match):
            raise HeldError("not-selected", reason, State.SKIPPED)
        if match.record and match.problem:
            raise UnsyncableError("unreadable", match.problem, State.FAILED)
        # --allow-overwrite reaches an edited copy, but never someone else's object.
        if not (match.is_own and match.record) or match.record.is_reversed:
            raise HeldError(NOT_OURS, "this pair did not write it, so it stays", State.SKIPPED)
        yield from check_ownership(context, match, "")
    except UnsyncableError as error:
        return builder.build().given_up(error)
    reason = f"a copy of {match.source_name}"
    loss = Loss(rows=found.rows, objects=1)
    builder.then("drop", drop_of(found), reason, Risk.DESTROY, loss=loss)
    builder.conclude(State.REMOVED, reason)
    return builder.build()


def _forget(
    builder: PlanBuilder,
    context: Context,
    sides: Sides,
    staying: Sequence[ObjectPlan],
    *,
    is_shared: bool,
) -> bool:
    """Remove the pair's records, last, so that a killed run can go on. Say if a ledger stays."""
    dataset, ledger = sides.destination, sides.destination.ledger
    assert ledger
    recorded = {record.destination for record in ledger.records.values() if record.copy}
    recorded |= {record.destination for record in ledger.records.values() if record.intent}
    is_needed = is_shared or any(plan.subject.name in recorded for plan in staying)
    own = dataset.name.child(LEDGER)
    drops = dataset.lists_ledger and not is_needed
    kept = [str(p.subject.name) for p in staying if p.match and p.match.is_own]
    kept += [str(dataset.name)] if kept else []
    gone = [record for record in sides.records.values() if str(record.destination) not in kept]
    if gone and ledger.exists and not (drops and ledger.table == own):
        sql = render("forget_pair", ledger=ledger.table, pair=sides.pair, kept=kept)
        home = context.inventory.state or dataset
        key = home.default_key or context.settings.destination_query_key
        forget = actions.CompactLedger(
            ledger.table, actions.Query(sql, home.location, key_on_demand=key)
        )
        reason = "its records describe what has gone"
        builder.then("forget", forget, reason, Risk.ADD, bytes_billed=MINIMUM_BILLED_BYTES)
    if drops:
        drop = actions.Drop(actions.Piece(own), Kind.TABLE)
        builder.then("drop ledger", drop, "nothing that it describes is left", Risk.DESTROY)
    return dataset.lists_ledger and not drops


def _builder(subject: Subject, sides: Sides) -> PlanBuilder:
    name, source = subject.name, sides.source.name
    origin = source if isinstance(name, DatasetName) else source.child(name.name)
    outcome = Outcome(subject=subject, source=origin, state=State.UNCHANGED)
    return PlanBuilder(ObjectPlan(outcome=outcome))
