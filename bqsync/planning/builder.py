"""The plan of one object, and the builder that collects its steps."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from bqsync.compare.changes import Changes
from bqsync.model.actions import Action
from bqsync.model.ledger import Record
from bqsync.model.matches import Match
from bqsync.model.plan import HeldError, Outcome, Risk, State, Step, Subject, UnsyncableError


@dataclass(frozen=True, kw_only=True)
class ObjectPlan:
    """The outcome and the steps of one object or dataset.

    Other objects can use it once the steps `ready` have run. `removals`, `finish` and
    `foreign_keys` wait for other objects' steps, so the planner places them. An object is `usable`
    if others can depend on it, and `in_sync` if nothing about it is left for a later run.

    The rest is for the ledger. `definition` is the digest that the object is to have, and `given`
    the digests of the protection that bqsync gives it. One that `is_held` keeps its rows and SQL.
    One that `is_exposed` may lack its source's protection even after its steps.
    `record` is set where no `match` would give the record.
    """

    outcome: Outcome
    steps: tuple[Step, ...] = ()
    ready: tuple[str, ...] = ()
    removals: tuple[Step, ...] = ()
    finish: Step | None = None
    foreign_keys: Step | None = None
    usable: bool = True
    in_sync: bool = True
    match: Match | None = None
    changes: Changes | None = None
    definition: str = ""
    given: frozenset[str] = frozenset()
    is_held: bool = False
    is_exposed: bool = False
    record: Record | None = None

    @property
    def all_steps(self) -> tuple[Step, ...]:
        last = filter(None, (self.finish, self.foreign_keys))
        return (*self.steps, *self.removals, *last)

    @property
    def subject(self) -> Subject:
        return self.outcome.subject

    def concluded(self, state: State, reason: str, **details: Any) -> "ObjectPlan":
        return replace(self, outcome=replace(self.outcome, state=state, reason=reason, **details))

    def given_up(self, error: UnsyncableError) -> "ObjectPlan":
        """Return this plan with no steps, and the error as its outcome."""
        ended = self.concluded(error.state, str(error), code=error.code, partitions={}, route="")
        is_held = isinstance(error, HeldError)
        return ObjectPlan(
            outcome=ended.outcome, usable=is_held, in_sync=False, match=self.match, is_held=is_held
        )


class PlanBuilder:
    """Collects the steps of one object, in order. Each needs `ready` unless it says otherwise.

    The function that creates a builder owns it: it lends it to those that add steps, and passes on
    only the frozen result of `build`.
    """

    def __init__(self, start: ObjectPlan, needs: Iterable[str] = ()) -> None:
        self._plan = replace(start, ready=(*start.ready, *needs))
        self._steps, self._removals = list(start.steps), list(start.removals)
        self._conditional = False
        self._route_note = ""

    @property
    def ready(self) -> tuple[str, ...]:
        return self._plan.ready

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(self._steps)

    def step(self, label: str, action: Action, reason: str, risk: Risk, **details: Any) -> Step:
        """Make a step for this object, without adding it."""
        subject = self._plan.subject
        details.setdefault("needs", self.ready)
        details.setdefault("conditional", self._conditional)
        name = f"{subject}: {label}"
        return Step(id=name, subject=subject, action=action, reason=reason, risk=risk, **details)

    def add(self, label: str, action: Action, reason: str, risk: Risk, **details: Any) -> str:
        self._steps.append(self.step(label, action, reason, risk, **details))
        return self._steps[-1].id

    def extend(self, steps: Iterable[Step]) -> None:
        self._steps += steps

    def then(self, label: str, action: Action, reason: str, risk: Risk, **details: Any) -> None:
        """Add a step that all later ones need."""
        self.wait_for([self.add(label, action, reason, risk, **details)])

    def wait_for(self, steps: Iterable[str]) -> None:
        """Make later steps need these."""
        self._plan = replace(self._plan, ready=tuple(steps))

    def tidy(self, label: str, action: Action, reason: str, after: Iterable[str] = ()) -> None:
        """Add a step that removes something of bqsync's own, however the others ended."""
        self.add(label, action, reason, Risk.ADD, needs=(), after=tuple(after), tidy=True)

    def remove(self, label: str, action: Action, reason: str, **details: Any) -> None:
        """Add a deletion. It runs once every table of the dataset has been copied."""
        self._removals.append(self.step(label, action, reason, Risk.DESTROY, **details))

    def finish(self, action: Action, reason: str, risk: Risk, **details: Any) -> None:
        """Set the step that follows both the copies and the deletions."""
        needs = (*self.ready, *(step.id for step in self._removals))
        step = self.step("finish", action, reason, risk, needs=needs, **details)
        self._plan = replace(self._plan, finish=step)

    def make_conditional(self) -> None:
        """Mark later steps as needed only if the fingerprints differ."""
        self._conditional = True

    def conclude(self, state: State, reason: str, **details: Any) -> None:
        self._plan = self._plan.concluded(state, reason, **details)

    def note_change(self, reason: str) -> None:
        """Call the object updated, unless more than that happens to it."""
        if self._plan.outcome.state is State.UNCHANGED:
            self.conclude(State.UPDATED, reason)

    def describe(self, **details: Any) -> None:
        """Set fields of the outcome."""
        self._plan = replace(self._plan, outcome=replace(self._plan.outcome, **details))

    def note(self, **details: Any) -> None:
        """Set fields of the plan."""
        self._plan = replace(self._plan, **details)

    def explain_route(self, note: str) -> None:
        """Add a note to the route, whichever is chosen later."""
        self._route_note = note

    def warn(self, *warnings: str) -> None:
        self.describe(warnings=tuple(dict.fromkeys((*self._plan.outcome.warnings, *warnings))))

    def leave_unfinished(self) -> None:
        """Note that the next run must look at this object again."""
        self._plan = replace(self._plan, in_sync=False)

    def build(self) -> ObjectPlan:
        outcome = self._plan.outcome
        if outcome.route and self._route_note:
            outcome = replace(
                outcome, route=f"{outcome.route}; {self._route_note}", shows_route=True
            )
        return replace(
            self._plan, outcome=outcome, steps=self.steps, removals=tuple(self._removals)
        )


def work_ids(steps: Iterable[Step]) -> tuple[str, ...]:
    """Return the ids of the steps that do more than tidy up."""
    return tuple(dict.fromkeys(step.id for step in steps if not step.tidy))
