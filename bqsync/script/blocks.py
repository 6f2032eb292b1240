"""Steps as paragraphs of SQL, paced for BigQuery's limits. What must not run is a comment."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from bqsync.config.rules import SALT_VARIABLE
from bqsync.errors import SqlError
from bqsync.model import actions
from bqsync.model.actions import Ddl, Gap
from bqsync.model.plan import Outcome, Plan, Risk, State, Step
from bqsync.report.sync.steps import describe
from bqsync.report.text import lines, one_line
from bqsync.sql.ddl.parts import terminated
from bqsync.sql.masks import SALT_PARAMETER
from bqsync.sql.templates import render

# The flag with which `bq query` passes the salt, as a shell reads it.
SALT_FLAG = (
    f'--parameter={SALT_PARAMETER}::"$(printf %s "${SALT_VARIABLE}" | sha256sum | cut -c1-64)"'
)
_CONDITIONAL = "[conditional] Only if the fingerprints differ."
_HELD = "[held] It depends on steps above that have no SQL form."
_UNSAFE_AFTER_A_GAP = actions.ChangeRows | actions.Rename | actions.Drop | actions.DropRowPolicy
_UPDATES, _SECONDS = 5, 10
_NAME = r"`((?:\\.|[^`\\])+)`"
# The start of each statement that bqsync writes and that counts. DML and row policies do not.
_UPDATE = re.compile(
    r"(?:IF EXISTS \(.*?\n\) THEN\s+)?"
    r"(?:(?:CREATE|ALTER|DROP) [A-Z ]*?(?:TABLE|VIEW)(?: IF(?: NOT)? EXISTS)?|LOAD DATA INTO"
    rf"|(?:GRANT|REVOKE) \S+ ON [A-Z ]+) {_NAME}(?: RENAME TO {_NAME})?",
    re.DOTALL,
)


@dataclass(frozen=True, slots=True)
class Block:
    """A step, its SQL, and the reason to comment that SQL out, if there is one."""

    step: Step
    parts: Ddl
    caveat: str | None = None

    @property
    def statements(self) -> list[str]:
        return [part for part in self.parts if isinstance(part, str)]

    @property
    def gaps(self) -> list[Gap]:
        return [part for part in self.parts if isinstance(part, Gap)]

    def text(self, *notes: str) -> str:
        step, caveat = self.step, self.caveat
        mark = "[destructive] " if step.risk is Risk.DESTROY else ""
        text = comment(f"{mark}{step.subject}: {step.reason}")
        if caveat and (self.statements or step.conditional):
            text += comment(caveat)
        text += comment(*notes)
        for part in self.parts:
            if isinstance(part, Gap):
                text += comment(f"[no SQL] {part.text}")
            else:
                statement = terminated(part)
                text += comment(*lines(statement)) if caveat else f"{statement}\n"
        return text


def make_blocks(steps: Iterable[Step], sql: Callable[[Step], Ddl]) -> Iterator[Block]:
    """Yield a block for each step, and hold those that depend on a step with no SQL form.

    After a gap, an object's rows may be missing or unprotected, so nothing of it is dropped,
    renamed or filled. Once its definition falls short, all that needs it is held as well.
    """
    incomplete: set[object] = set()
    held: set[object] = set()
    undefined: set[str] = set()
    pacer = Pacer()
    for step in steps:
        action, key = step.action, step.subject.key
        try:
            block = Block(step, sql(step))
        except SqlError as error:
            block = Block(step, [Gap(f"{describe(action).phrase()} ({error})", blocks=True)])
        if key in incomplete and isinstance(action, _UNSAFE_AFTER_A_GAP):
            held.add(key)
        if step.conditional or block.gaps:
            incomplete.add(key)
        waits = not undefined.isdisjoint(step.needs)
        if waits or any(gap.blocks for gap in block.gaps) or (key in held and _replaces(action)):
            undefined.add(step.id)
        is_held = (waits or key in held) and not isinstance(action, actions.DropStaging)
        caveat = _CONDITIONAL if step.conditional else _HELD if is_held else None
        yield Block(step, block.parts if caveat else pacer.paced(block.parts), caveat)


def _replaces(action: actions.Action) -> bool:
    is_whole_drop = isinstance(action, actions.Drop) and not action.piece.partition
    return is_whole_drop or isinstance(action, actions.Rename)


def header(plan: Plan) -> str:
    places = f"({plan.source_location} to {plan.destination_location})"
    pairs = (f"bqsync: {pair.source} -> {pair.destination} {places}" for pair in plan.pairs)
    return comment(*pairs, *(f"[warning] {warning}" for warning in plan.warnings))


def outcome_notes(outcome: Outcome) -> str:
    notes = [f"[warning] {outcome.subject}: {warning}" for warning in outcome.warnings]
    if outcome.state.is_fault or outcome.state is State.SKIPPED:
        notes.insert(0, verdict(outcome))
    return comment(*notes)


def verdict(outcome: Outcome) -> str:
    code = f" ({outcome.code})" if outcome.code else ""
    return f"[{outcome.state}] {outcome.subject}: {outcome.reason}{code}"


def needs_salt(sql: str) -> bool:
    return f"@{SALT_PARAMETER}" in sql


def comment(*texts: str) -> str:
    return "".join(f"-- {one_line(text)}".rstrip() + "\n" for text in texts)


def wait_statement() -> str:
    """Return a block that ends once the limit has passed. SQL has no sleep, so it is a loop."""
    return render("script/wait", updates=_UPDATES, seconds=_SECONDS)


class Pacer:
    """Counts a script's updates to each table. Statements are taken to need no time."""

    def __init__(self) -> None:
        self._updates: Counter[str] = Counter()

    def paced(self, parts: Ddl) -> Ddl:
        """Return the script's next statements, with a wait before a table's sixth update."""
        paced: Ddl = []
        for part in parts:
            tables = _updated(part) if isinstance(part, str) else []
            if any(self._updates[table] == _UPDATES for table in tables):
                paced.append(wait_statement())
                for table in tables:
                    del self._updates[table]
            self._updates.update(tables)
            paced.append(part)
        return paced


def _updated(statement: str) -> list[str]:
    """Return the tables that a statement updates. A rename counts for both of its names.

    >>> _updated("ALTER TABLE `p.d.old` RENAME TO `new`"), _updated("DELETE FROM `p.d.t`")
    (['p.d.old', 'p.d.new'], [])
    """
    if not (found := _UPDATE.match(statement)):
        return []
    table, renamed = found.groups()
    return [table, f"{table.rpartition('.')[0]}.{renamed}"] if renamed else [table]
