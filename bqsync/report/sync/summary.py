"""The counts and sentences that every format shares, so that they all say the same."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, Self

from bqsync.model.names import DatasetName
from bqsync.model.objects import Kind
from bqsync.model.partitioning import WHOLE
from bqsync.model.plan import Cost, Loss, Outcome, PartitionState, Plan, Risk, State, Step
from bqsync.model.proof import ObjectProof, PartitionProof, Proof, Verdict
from bqsync.model.results import SyncResult
from bqsync.model.times import instant_text, to_ms
from bqsync.model.words import counted, listed
from bqsync.planning.saved.file import NOT_IN_PLAN
from bqsync.report.sync.steps import describe, loss_phrases, steps_by_subject
from bqsync.report.text import format_bytes, format_dollars

Tone = Literal["good", "warn", "bad"]

COUNTED_AS_COPIED = (State.CREATED, State.COPIED, State.UPDATED, State.REPLACED)
# The sign and the word that a plan shows for each state.
PLANNED = {
    State.CREATED: ("+", "create"),
    State.COPIED: (">", "copy"),
    State.UPDATED: ("~", "update"),
    State.REPLACED: ("*", "replace"),
    State.REMOVED: ("-", "remove"),
    State.UNCHANGED: ("=", "unchanged"),
    State.UNDECIDED: ("?", "undecided"),
    State.SKIPPED: ("/", "skipped"),
    State.REFUSED: ("!", "refused"),
    State.FAILED: ("!", "failed"),
    State.BLOCKED: ("!", "blocked"),
}
_SHALLOW_TABLES_NAMED = 20


@dataclass(frozen=True, slots=True)
class Headline:
    title: str
    tone: Tone


@dataclass(frozen=True, slots=True)
class StateCounts:
    """The number of objects in each state. A dataset counts only if it has a problem."""

    states: Counter[State]

    @classmethod
    def of(cls, outcomes: Iterable[Outcome]) -> Self:
        return cls(Counter(outcome.state for outcome in outcomes if is_counted(outcome)))

    @property
    def copied(self) -> int:
        return sum(self.states[state] for state in COUNTED_AS_COPIED)

    def done(self) -> str:
        always = (State.UNCHANGED, State.REMOVED, State.FAILED)
        rare = (State.REFUSED, State.BLOCKED, State.SKIPPED, State.UNDECIDED)
        shown = [*always, *(state for state in rare if self.states[state])]
        return ", ".join([f"{self.copied:,} copied", *(f"{self.states[s]:,} {s}" for s in shown)])

    def planned(self) -> str:
        return ", ".join(
            f"{self.states[state]:,} {planned_title(state)}"
            for state in PLANNED
            if self.states[state] or state is State.UNCHANGED
        )


@dataclass(frozen=True, slots=True)
class PlanEntry:
    """An object's outcome and steps in a plan."""

    outcome: Outcome
    steps: Sequence[Step]

    @property
    def destructive(self) -> bool:
        return any(step.risk is Risk.DESTROY for step in self.steps)

    @property
    def size(self) -> str:
        outcome = self.outcome
        return format_bytes(outcome.size_bytes) if outcome.size_bytes and self.steps else ""

    @property
    def grants(self) -> list[str]:
        """Who gains or loses access. A reviewer sees that without asking for the steps."""
        return [detail for step in self.steps for detail in describe(step.action).details]


@dataclass(frozen=True, slots=True)
class Section:
    """One destination dataset's part of a plan."""

    source: DatasetName | None
    destination: DatasetName
    entries: list[PlanEntry]

    def __str__(self) -> str:
        return f"{self.source} -> {self.destination}" if self.source else str(self.destination)


def is_counted(outcome: Outcome) -> bool:
    return outcome.subject.kind is not Kind.DATASET or outcome.state.is_fault


def coded_reason(outcome: Outcome) -> str:
    return f"{outcome.reason} [{outcome.code}]" if outcome.code else outcome.reason


def state_word(outcome: Outcome) -> str:
    return "emptied" if outcome.emptied and outcome.state is State.COPIED else outcome.state


def planned_title(state: State) -> str:
    return f"{'to ' if state.is_change else ''}{PLANNED[state][1]}"


def planned_word(outcome: Outcome) -> str:
    return "empty" if state_word(outcome) == "emptied" else PLANNED[outcome.state][1]


def loss_note(outcome: Outcome) -> str:
    """Say what one object loses, as in "loses 5 of its 8 rows, and 2 partitions"."""
    loss, rows, parts = outcome.loss, counted(outcome.rows_before, "row"), []
    if loss.rows:
        share = (
            f"its {rows}" if loss.rows == outcome.rows_before else f"{loss.rows:,} of its {rows}"
        )
        partitions = f" and {counted(loss.partitions, 'partition')}" if loss.partitions else ""
        parts.append(f"{'emptied: ' if outcome.emptied else ''}loses {share}{partitions}")
    if loss.edits:
        where = "" if WHOLE in outcome.partitions else f" in {counted(loss.edits, 'partition')}"
        parts.append(f"loses edits made at the destination{where}")
    return "; ".join(parts)


def total_loss(outcomes: Iterable[Outcome]) -> Loss:
    return sum((outcome.loss for outcome in outcomes), Loss())


def loss_notes(outcomes: Sequence[Outcome]) -> Iterator[str]:
    """Say what a whole run removes, if it removes anything."""
    loss, emptied = total_loss(outcomes), sum(outcome.emptied for outcome in outcomes)
    parts = [
        *([f"drops {counted(loss.objects, 'object')}"] if loss.objects else []),
        *([f"empties {counted(emptied, 'table')}"] if emptied else []),
        *loss_phrases(loss),
    ]
    if parts:
        yield f"Loss: the run {', '.join(parts)}"


def sections(plan: Plan) -> list[Section]:
    """Group a plan's changes, omissions and warnings by dataset."""
    found = {p.destination: Section(p.source, p.destination, []) for p in plan.pairs}
    for entry in sorted(_entries(plan), key=lambda entry: str(entry.outcome.subject.name)):
        outcome, dataset = entry.outcome, entry.outcome.subject.dataset
        if entry.steps or outcome.warnings or outcome.state is not State.UNCHANGED:
            found.setdefault(dataset, Section(None, dataset, [])).entries.append(entry)
    return list(found.values())


def plan_headline(plan: Plan) -> Headline:
    counts = StateCounts.of(plan.outcomes).planned()
    if not plan.ok:
        return Headline(f"Plan has problems: {counts}", "bad")
    if plan.has_changes:
        return Headline(f"Plan: {counts}", "warn")
    return Headline(f"Nothing to do: {counts}", "good")


def plan_notes(plan: Plan) -> Iterator[str]:
    """What running the plan would destroy and cost, and what making it did cost."""
    destructive = sum(step.risk is Risk.DESTROY for step in plan.steps)
    if destructive:
        yield f"Destructive: {counted(destructive, 'step')}"
    yield from loss_notes(plan.outcomes)
    cost = plan.estimate
    if plan.has_changes or cost.jobs:
        bound = "At most" if any(step.conditional for step in plan.steps) else "Estimate"
        yield (
            f"{bound}: {counted(cost.jobs, 'job')}, {format_bytes(cost.bytes_scanned)} to scan, "
            f"{format_bytes(cost.bytes_moved)} to move, {_billed(cost)}"
        )
    yield f"Planning: {counted(plan.spent.jobs, 'job')}, {_billed(plan.spent)}"
    yield from instant_notes(plan.as_of)
    yield from shallow_notes(plan.outcomes)
    yield from plan.notes


def sync_headline(result: SyncResult) -> Headline:
    if result.interrupted:
        return Headline("Interrupted", "bad")
    done = {"restore": "restored", "apply": "applied"}.get(result.command, "synced")
    return Headline(done.title(), "good") if result.ok else Headline(f"Not fully {done}", "bad")


def sync_warnings(result: SyncResult) -> list[str]:
    """The warnings that are not about a single object."""
    return list(dict.fromkeys((*result.plan.warnings, *result.warnings)))


def spending(cost: Cost, *, moves: bool = True) -> str:
    moved = f"{format_bytes(cost.bytes_moved)} moved, " if moves else ""
    jobs = counted(cost.jobs, "job")
    return f"{format_bytes(cost.bytes_scanned)} scanned, {moved}{jobs}, {_billed(cost)}"


def instant_notes(as_of: datetime | None) -> Iterator[str]:
    if as_of:
        yield (
            f"Tables are as of {instant_text(to_ms(as_of))}. Views and routines are today's, and "
            "tables dropped since are not seen."
        )


def not_in_plan(outcomes: Sequence[Outcome]) -> dict[str, int]:
    """Count the work that an apply left, since its saved plan does not hold it."""
    left = [o for o in outcomes if o.code == NOT_IN_PLAN and not o.state.is_fault]
    datasets = sum(outcome.subject.kind is Kind.DATASET for outcome in left)
    return {
        "objects": sum(not o.count(PartitionState.DEFERRED) for o in left) - datasets,
        "partitions": sum(outcome.count(PartitionState.DEFERRED) for outcome in outcomes),
        "access_lists": datasets,
    }


def not_in_plan_notes(outcomes: Sequence[Outcome]) -> Iterator[str]:
    counts = not_in_plan(outcomes).items()
    if parts := [counted(n, key.replace("_", " ").removesuffix("s")) for key, n in counts if n]:
        yield f"Not in the saved plan, and left for the next: changes to {', '.join(parts)}"


def shallow_count(outcomes: Iterable[Outcome]) -> int:
    return sum(outcome.count(PartitionState.SHALLOW) for outcome in outcomes)


def shallow_notes(outcomes: Sequence[Outcome]) -> Iterator[str]:
    if count := shallow_count(outcomes):
        yield (
            f"{counted(count, 'modified partition')} passed only a shallow check; "
            "--check-depth all would check everything."
        )
    if names := sorted(str(outcome.subject.name) for outcome in outcomes if outcome.shallow):
        more = "; --json names them all" if len(names) > _SHALLOW_TABLES_NAMED else ""
        yield f"Equal by a shallow check only: {listed(names, _SHALLOW_TABLES_NAMED)}{more}"


def partitions_moved(outcome: Outcome) -> str:
    """Say how much of a partitioned table was touched, as in "3 of 365 partitions copied"."""
    if WHOLE in outcome.partitions:
        return ""
    found = Counter(outcome.partitions.values())
    touched = (PartitionState.COPIED, PartitionState.REMOVED, PartitionState.FAILED)
    total = counted(len(outcome.partitions), "partition")
    return ", ".join(f"{found[state]:,} of {total} {state}" for state in touched if found[state])


def proof_headline(proof: Proof) -> Headline:
    if not proof.objects:
        return Headline("Nothing to compare", "warn")
    if proof.verdict is Verdict.NOT_CHECKED:
        if any(checked.verdict is Verdict.DIFFERENT for checked in proof.objects):
            return Headline("Different, and not fully checked", "bad")
        return Headline("Not fully checked", "warn")
    if proof.verdict is Verdict.DIFFERENT:
        return Headline("Different", "bad")
    return Headline("Equal", "good")


def proof_counts(proof: Proof) -> str:
    found = Counter(checked.verdict for checked in proof.objects)
    counts = [f"{found[verdict]:,} {verdict}" for verdict in Verdict]
    left_out = [f"{len(proof.out_of_scope):,} out of scope"] if proof.out_of_scope else []
    return ", ".join(counts + left_out)


def proof_limits(proof: Proof) -> Iterator[str]:
    """What an "equal" in this proof does not cover."""
    if proof.depth != "all":
        yield f"Checked at depth {proof.depth}; --check-depth all would check everything."
    yield from instant_notes(proof.as_of)
    if proof.window:
        yield f"Time partitions were checked only within the window: {proof.window}."


def unequal_partitions(checked: ObjectProof) -> list[PartitionProof]:
    return [found for found in checked.partitions if found.verdict is not Verdict.EQUAL]


def partition_finding(found: PartitionProof) -> str:
    """Say how one partition differs, without any of its values."""
    place = f"partition {found.id}" if found.id else "whole table"
    if found.verdict is Verdict.NOT_CHECKED:
        return f"{place}: not checked"
    source, destination = (side.rows if side else 0 for side in (found.source, found.destination))
    if source != destination:
        counts = f"{counted(source, 'row')} at the source, {destination:,} at the destination"
    else:
        counts = f"{counted(source, 'row')} on each side"
    columns = f"; differs in {', '.join(found.columns)}" if found.columns else ""
    return f"{place}: {counts}{columns}"


def _entries(plan: Plan) -> list[PlanEntry]:
    """Pair every outcome with its steps. Steps that have no outcome get an unchanged one."""
    steps = steps_by_subject(plan)
    found = [PlanEntry(outcome, steps.pop(outcome.subject, ())) for outcome in plan.outcomes]
    return found + [
        PlanEntry(Outcome(subject=subject, source=None, state=State.UNCHANGED), rest)
        for subject, rest in steps.items()
    ]


def _billed(cost: Cost) -> str:
    return f"{format_bytes(cost.bytes_billed)} billed ({format_dollars(cost.dollars)})"
