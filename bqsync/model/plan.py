"""A plan: what will become of each object, the steps that do it, and what those assume."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum

from bqsync.model.actions import Action, Query, starts_job
from bqsync.model.names import DatasetName, ObjectName, Pair
from bqsync.model.objects import Kind
from bqsync.model.source import Source
from bqsync.model.words import counted

# BigQuery bills at least this much for a query, and for each table that it reads.
MINIMUM_BILLED_BYTES = 10 * 2**20
GONE, NOT_OURS, EDITED = "gone", "not-ours", "edited"


@dataclass(frozen=True, kw_only=True, slots=True)
class SourceAsPlanned:
    """The source is still the same table, with the same schema, key, tags and row policies.

    Rows may have been added. No partition may have gone, those in `moved` may not have lost rows,
    and those in `absent` must still be empty. If the rows have been read into the table `staged`,
    `moved` is counted there. If that is a clone which is to stay, it must be `alike` too.
    """

    planned: Source
    moved: tuple[str, ...] = ()
    absent: tuple[str, ...] = ()
    staged: ObjectName | None = None
    alike: bool = False


@dataclass(frozen=True, slots=True)
class SourceAbsent:
    """The source still has no object of this name."""

    name: ObjectName
    kind: Kind


@dataclass(frozen=True, slots=True)
class NoRowPolicy:
    """A destination table, whose row policies cannot be listed, has none. `query` shows that."""

    table: ObjectName
    query: Query


@dataclass(frozen=True, slots=True)
class NoNewRowPolicy:
    """A destination table has no row policies but the `known`, since replacing it removes any."""

    table: ObjectName
    known: frozenset[str] = frozenset()


SourcePrecondition = SourceAsPlanned | SourceAbsent
Precondition = SourcePrecondition | NoRowPolicy | NoNewRowPolicy


def billed(size_bytes: int) -> int:
    return max(size_bytes, MINIMUM_BILLED_BYTES)


class Risk(StrEnum):
    """The worst that a step does to the destination."""

    READ = "read"
    ADD = "add"
    OVERWRITE = "overwrite"
    DESTROY = "destroy"


class State(StrEnum):
    """What becomes of an object. Skipped is by design; refused, failed and blocked are faults."""

    CREATED = "created"
    COPIED = "copied"
    UPDATED = "updated"
    REPLACED = "replaced"
    REMOVED = "removed"
    UNCHANGED = "unchanged"
    UNDECIDED = "undecided"
    SKIPPED = "skipped"
    REFUSED = "refused"
    FAILED = "failed"
    BLOCKED = "blocked"

    @property
    def is_change(self) -> bool:
        return self in (State.CREATED, State.COPIED, State.UPDATED, State.REPLACED, State.REMOVED)

    @property
    def is_fault(self) -> bool:
        return self in (State.REFUSED, State.FAILED, State.BLOCKED)


class UnsyncableError(Exception):
    """The reason why one object cannot be planned. It becomes that object's outcome."""

    def __init__(self, code: str, reason: str, state: State = State.REFUSED) -> None:
        super().__init__(reason)
        self.code = code
        self.state = state


class HeldError(UnsyncableError):
    """The reason why an object stays as it is. Others can still depend on it."""


class PartitionState(StrEnum):
    """What becomes of a partition. `SHALLOW`: modified, but equal in the columns compared.

    `DEFERRED`: it differs, but the saved plan that is being applied does not hold that change.
    """

    SAME = "same"
    SHALLOW = "shallow"
    COPIED = "copied"
    REMOVED = "removed"
    UNDECIDED = "undecided"
    OUTSIDE = "outside window"
    DEFERRED = "not in plan"
    FAILED = "failed"


# The partitions whose rows are to be copied, or may be.
MOVING = (PartitionState.COPIED, PartitionState.UNDECIDED)


@dataclass(frozen=True, slots=True)
class Subject:
    """The destination object or dataset that a step works for."""

    kind: Kind
    name: ObjectName | DatasetName

    @property
    def dataset(self) -> DatasetName:
        return self.name.parent if isinstance(self.name, ObjectName) else self.name

    @property
    def key(self) -> "Subject":
        """What SQL refers to it by. Tables and views share names; other kinds have their own."""
        return Subject(self.kind.namespace, self.name)

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


@dataclass(frozen=True, kw_only=True, slots=True)
class Loss:
    """What a step removes from the destination. It is false if that is nothing.

    `rows` adds up how many fewer each partition holds afterwards. `objects` counts those dropped
    and not replaced. `edits` counts the partitions overwritten or removed that hold something which
    this pair did not write. An unpartitioned table can be one edit.
    """

    rows: int = 0
    partitions: int = 0
    objects: int = 0
    edits: int = 0

    def __add__(self, other: "Loss") -> "Loss":
        return Loss(
            rows=self.rows + other.rows,
            partitions=self.partitions + other.partitions,
            objects=self.objects + other.objects,
            edits=self.edits + other.edits,
        )

    def __bool__(self) -> bool:
        return any((self.rows, self.partitions, self.objects, self.edits))

    @property
    def amount(self) -> str:
        """The rows and partitions, in words.

        >>> Loss(rows=1200, partitions=1).amount
        '1,200 rows and 1 partition'
        """
        figures = {"row": self.rows, "partition": self.partitions}
        return " and ".join(counted(number, noun) for noun, number in figures.items() if number)


@dataclass(frozen=True, kw_only=True, slots=True)
class Step:
    """One call or job. It starts once `needs` have succeeded and `after` have ended in any way.

    A `tidy` step removes something of bqsync's own, and also runs when the run is stopping. A
    `conditional` step is needed only if fingerprints, not yet taken, differ. The `fallback` steps
    run in its place if BigQuery refuses it for good, and the `undo` steps if it wrote too few
    rows. If its `precondition` does not hold, the object is planned again. `bytes_billed` is an
    estimate. A step with a `loss` has the risk `DESTROY`.
    """

    id: str
    subject: Subject
    action: Action
    reason: str
    risk: Risk
    needs: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    bytes_moved: int = 0
    bytes_billed: int = 0
    loss: Loss = Loss()
    tidy: bool = False
    conditional: bool = False
    precondition: Precondition | None = None
    fallback: tuple["Step", ...] = ()
    undo: tuple["Step", ...] = ()


@dataclass(frozen=True, kw_only=True, slots=True)
class Outcome:
    """What will become of one object, or what became of it.

    `code` is a stable name for a refusal or a skip. `route` says how rows travel, and why;
    even a short plan `shows_route` if that holds rules, or why the table is not a clone.
    `partitions` has the single id "" for an unpartitioned table. `sql` holds a changed
    definition, before and after. `loss` is the sum of its steps' losses, out of `rows_before`. It
    is `destructive` if any step is, and a `deletion` if it counts against `--max-delete`. A table
    is `shallow` if some of its rows are taken to be equal on a comparison that left columns out, in
    this run or an earlier one. `size_bytes` measures the partitions to copy, or a table to drop.
    """

    subject: Subject
    source: ObjectName | DatasetName | None
    state: State
    reason: str = ""
    code: str = ""
    description: str = ""
    route: str = ""
    partitions: Mapping[str, PartitionState] = field(default_factory=dict)
    sql: tuple[str, str] | None = None
    warnings: tuple[str, ...] = ()
    loss: Loss = Loss()
    rows_before: int = 0
    size_bytes: int = 0
    destructive: bool = False
    deletion: bool = False
    shallow: bool = False
    shows_route: bool = False

    @property
    def emptied(self) -> bool:
        """Whether it is a table that stays, and is left with no rows."""
        loses_all = self.subject.kind is Kind.TABLE and 0 < self.rows_before == self.loss.rows
        return loses_all and not self.loss.objects and not self.count(PartitionState.COPIED)

    def with_losses(self, steps: Collection[Step]) -> "Outcome":
        """Return this outcome with what these steps destroy."""
        destructive = any(step.risk is Risk.DESTROY for step in steps)
        loss, deletion = sum((s.loss for s in steps), Loss()), self.deletion and destructive
        return replace(self, loss=loss, destructive=destructive, deletion=deletion)

    def after(self, earlier: "Outcome") -> "Outcome":
        """Return this outcome with what an earlier round of the run destroyed."""
        return replace(
            self,
            loss=earlier.loss + self.loss,
            rows_before=max(earlier.rows_before, self.rows_before),
            destructive=earlier.destructive or self.destructive,
            deletion=earlier.deletion or self.deletion,
        )

    def count(self, state: PartitionState) -> int:
        return sum(found is state for found in self.partitions.values())


def gone_outcome(subject: Subject, source: ObjectName | DatasetName | None) -> Outcome:
    """Return the outcome of an object that was dropped at the source before it was copied."""
    reason = "gone from the source during the run"
    return Outcome(subject=subject, source=source, state=State.SKIPPED, reason=reason, code=GONE)


@dataclass(frozen=True, slots=True)
class Cost:
    """What jobs cost. `bytes_billed` includes BigQuery's minimum; `bytes_scanned` is table data."""

    jobs: int = 0
    bytes_scanned: int = 0
    bytes_billed: int = 0
    bytes_moved: int = 0
    dollars: float = 0.0


@dataclass(frozen=True, slots=True)
class Prices:
    """The prices used for estimates, in US dollars. Moving bytes within one location is free."""

    per_tib_billed: float
    per_gib_moved: float

    def dollars(self, *, billed: int = 0, moved: int = 0) -> float:
        return billed / 2**40 * self.per_tib_billed + moved / 2**30 * self.per_gib_moved


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What a sync would do: an outcome for each object, and the steps that bring it about.

    `steps` are in an order in which they could run. `spent` is what making the plan cost.
    `as_of` is the instant at which every table is read, if one was asked for.
    """

    pairs: tuple[Pair, ...]
    source_location: str
    destination_location: str
    outcomes: tuple[Outcome, ...]
    steps: tuple[Step, ...]
    prices: Prices
    warnings: tuple[str, ...] = ()
    spent: Cost = field(default_factory=Cost)
    # Limits of the chosen options, which the summary states once.
    notes: tuple[str, ...] = ()
    as_of: datetime | None = None

    @property
    def ok(self) -> bool:
        """Whether nothing is refused, failed or blocked."""
        return not any(outcome.state.is_fault for outcome in self.outcomes)

    @property
    def has_changes(self) -> bool:
        """Whether a sync would, or might, change anything but its own labels."""
        return any(o.state.is_change or o.state is State.UNDECIDED for o in self.outcomes)

    @property
    def estimate(self) -> Cost:
        """What running the steps would cost at most, the conditional ones included."""
        billed = sum(step.bytes_billed for step in self.steps)
        moved = sum(step.bytes_moved for step in self.steps)
        jobs = sum(starts_job(step.action) for step in self.steps)
        scanned = sum(s.bytes_billed for s in self.steps if s.subject.kind is not Kind.DATASET)
        return Cost(jobs, scanned, billed, moved, self.prices.dollars(billed=billed, moved=moved))


def skipped(code: str, reason: str) -> UnsyncableError:
    """Return the reason why an object is left out by design."""
    return UnsyncableError(code, reason, State.SKIPPED)
