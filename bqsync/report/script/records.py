"""What a script with data does in the ledger: check each object, and record its own writes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from bqsync.compare.diff import definition_sql
from bqsync.model import actions
from bqsync.model.digests import digest
from bqsync.model.ledger import Record
from bqsync.model.names import ObjectName
from bqsync.model.objects import Inventory, Kind, Object
from bqsync.model.plan import Plan, Risk, Step, Subject
from bqsync.planning.records import needs_intent
from bqsync.report.script.blocks import Block
from bqsync.sql.templates import render
from bqsync.state import ledger as stored

_ADVICE = "has changed since the script was made; render the script again"


def with_records(blocks: Sequence[Block], plan: Plan, inventory: Inventory) -> list[Block]:
    """Put a check and an intent before each object's first change, and an end after its last."""
    intents = {
        Subject(record.kind, record.destination): (step.action.ledger, record)
        for step in plan.steps
        if isinstance(step.action, actions.WriteRecords) and not step.action.as_results
        for record in step.action.records
        if record.intent
    }
    existing = {
        (o.kind is Kind.ROUTINE, o.name): o for s in inventory.sides for o in s.destination.objects
    }
    changes = [
        block for block in blocks if _is_live_change(block) and block.step.subject in intents
    ]
    first = {block.step.subject: block for block in reversed(changes)}
    last = {block.step.subject: block for block in changes}
    found: list[Block] = []
    for block in blocks:
        subject = block.step.subject
        if isinstance(block.step.action, actions.CreateLedger) and not changes:
            continue
        if first.get(subject) is block:
            old = existing.get((subject.kind is Kind.ROUTINE, subject.name))  # type: ignore[arg-type]
            statements = [*_opening(*intents[subject], old, _new_sql(plan, subject))]
            found.append(
                Block(
                    _step(block, "it must be as planned, and its change is recorded"), [*statements]
                )
            )
        found.append(block)
        if last.get(subject) is block and subject.kind is Kind.TABLE:
            ledger, record = intents[subject]
            end = stored.insert_statements(ledger, [stored.script_end_row(record, _run(record))])
            found.append(Block(_step(block, "its change is complete"), [*end]))
    return found


def _is_live_change(block: Block) -> bool:
    return needs_intent(block.step) and bool(block.statements) and not block.caveat


def _opening(ledger: ObjectName, record: Record, old: Object | None, sql: str) -> Iterator[str]:
    name, run = record.destination, _run(record)
    message = f"{name} {_ADVICE}"
    if Kind.TABLE in (record.kind, old and old.kind):
        modified_ms = old.modified_ms if old else 0
        yield render(
            "script/assert_unwritten",
            name=name,
            modified_ms=modified_ms,
            ledger=ledger,
            run=run,
            message=message,
        )
    elif record.kind in (Kind.VIEW, Kind.ROUTINE):
        texts = [*filter(None, (old and definition_sql(old.resource), sql))]
        if texts:
            yield render(
                "script/assert_definition",
                name=name,
                kind=record.kind,
                texts=texts,
                message=message,
            )
    yield from stored.insert_statements(ledger, [stored.record_row(record, run)])


def _new_sql(plan: Plan, subject: Subject) -> str:
    kinds = actions.CreateTable | actions.UpdateTable | actions.PutRoutine
    own = (s.action for s in plan.steps if s.subject == subject)
    return next(
        (definition_sql(action.resource) for action in own if isinstance(action, kinds)), ""
    )


def _run(record: Record) -> str:
    """Return the name of this change, which is the same each time that the script runs."""
    return f"script-{digest(stored.record_row(record, ''))}"


def _step(block: Block, reason: str) -> Step:
    """Return a step that only gives its block a title, and keeps it at the destination."""
    action = actions.SetLabels(block.step.subject.dataset, {})
    return replace(
        block.step, action=action, reason=reason, risk=Risk.ADD, bytes_billed=0, bytes_moved=0
    )
