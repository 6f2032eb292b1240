"""The sync commands that bqsync suggests: to overwrite what was held, or to repair a copy.

`arguments` are as `older_syntax` leaves them: the command first, and each flag joined to its value.
"""

import shlex
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from typing import Any

from bqsync.config.spec import Spec
from bqsync.errors import BqsyncError
from bqsync.model.names import ObjectName, Pair
from bqsync.model.plan import EDITED, NOT_OURS, Cost, Outcome, Plan, State
from bqsync.report.text import one_line

# A sync lacks these, or would repair less with them. Its own --only stands in for any selection.
_NOT_IN_A_REPAIR = (
    *("--json", "--report", "--out", "--format", "--limit", "--show-protected"),
    *("--key", "--ignore", "--where", "--tolerance", "--check-depth", "--time-columns"),
    *("--only", "--no-copy-data", "--dbt-manifest", "--dbt-select", "--dbt-exclude", "--"),
)
_OVERWRITE = "allow_overwrite"
# The option that lifts each guard which a repair may meet, and what the user then loses.
_LIFTED_BY = {
    EDITED: _OVERWRITE,
    NOT_OURS: _OVERWRITE,
    "mass-delete": "allow_mass_delete",
    "shrink": "allow_mass_delete",
}
_LOSSES = {
    _OVERWRITE: "what was written at the destination is lost",
    "allow_mass_delete": "most of a table or dataset is deleted; check the source first",
}


@dataclass(frozen=True, slots=True)
class Repair:
    """A `command`, with `notes` on what it loses or leaves. `cost` includes finding it."""

    command: str | None
    notes: Sequence[str]
    cost: Cost

    def show(self) -> None:
        if self.command:
            print(f"\nTo repair it:\n    {one_line(self.command)}")
            for note in self.notes:
                print(f"  {one_line(note)}")


def find_repair(
    spec: Spec, arguments: Sequence[str], names: Sequence[ObjectName], spent: Cost
) -> Repair:
    """Return the command for these source objects. A preview shows which guards it has to lift."""
    from bqsync import api

    if not names:
        return Repair(None, (), spent)
    only = list(dict.fromkeys(map(str, names)))
    spec = replace(spec, only=only, repair=True, copy_data=True)
    lifted: dict[str, Any] = {}
    notes: list[str] = []
    while True:
        cap = spec.max_bytes_billed
        left = None if cap is None else max(cap - spent.bytes_billed, 0)
        plan = None
        with suppress(BqsyncError):
            plan = api.plan(replace(spec, max_bytes_billed=left, **lifted), scan=False)
            spent = Cost(*(a + b for a, b in zip(astuple(spent), astuple(plan.spent), strict=True)))
        needed = dict.fromkeys(_needed(plan), True) if plan else {}
        if needed.keys() <= lifted.keys():
            break
        lifted |= needed
    flags = {f"--{name.replace('_', '-')}": _LOSSES[name] for name in lifted}
    notes += (f"{flag}: {loss}" for flag, loss in flags.items())
    if plan is None or any(outcome.state is State.FAILED for outcome in plan.outcomes):
        notes.append("It could not be previewed, so a guard may still hold it.")
    notes += (
        f"It will not repair {outcome.subject.name}: {outcome.reason}"
        for outcome in (plan.outcomes if plan else ())
        if outcome.state in (State.REFUSED, State.SKIPPED)
    )
    kept = without_flags(_NOT_IN_A_REPAIR, arguments[1:])
    words = [*kept, "--repair", *flags, *(f"--only={name}" for name in only)]
    return Repair(shlex.join(["bqsync", "sync", *words]), notes, spent)


def _needed(plan: Plan) -> Iterator[str]:
    for outcome in plan.outcomes:
        if outcome.code in _LIFTED_BY:
            yield _LIFTED_BY[outcome.code]
    # The rows are not as bqsync left them, and they are known to differ from the source's.
    if any(": ownership " in step.id for step in plan.steps):
        yield _OVERWRITE


def overwrite_command(
    arguments: Sequence[str], pairs: Iterable[Pair], outcomes: Iterable[Outcome]
) -> str | None:
    """Return `arguments` with `--allow-overwrite`, and an `--only` for each held object."""
    sources = {pair.destination: pair.source for pair in pairs}
    held = [
        outcome.source or f"{sources[name.parent]}.{name.name}"
        for outcome in outcomes
        if outcome.state is State.REFUSED and outcome.code in (EDITED, NOT_OURS)
        if isinstance(name := outcome.subject.name, ObjectName)
    ]
    added = ["--allow-overwrite", *(f"--only={name}" for name in held)]
    return shlex.join(["bqsync", *without_flags(["--only"], arguments), *added]) if held else None


def without_flags(flags: Collection[str], arguments: Sequence[str]) -> list[str]:
    return [word for word in arguments if word.partition("=")[0] not in flags]
