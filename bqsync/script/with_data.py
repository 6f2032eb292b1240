"""A plan as a script that moves the rows and records its writes, in files of one location."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from bqsync.compare.diff import definition_sql
from bqsync.kinds.routine import PutRoutine
from bqsync.model import actions
from bqsync.model.ledger import Record
from bqsync.model.names import ObjectName
from bqsync.model.objects import Inventory, Kind, Object
from bqsync.model.plan import MINIMUM_BILLED_BYTES, Plan, Risk, Step, Subject
from bqsync.model.scratch import NO_RUN, digest
from bqsync.planning.context import Context
from bqsync.planning.records import needs_intent
from bqsync.report.text import format_bytes, format_dollars
from bqsync.script.blocks import (
    SALT_FLAG,
    Block,
    comment,
    header,
    make_blocks,
    needs_salt,
    outcome_notes,
    verdict,
)
from bqsync.script.data_statements import DataStatements, Iam, unmovable
from bqsync.script.render import Script
from bqsync.script.statements import source_checks
from bqsync.sql.templates import render
from bqsync.state import ledger as stored

# A query's text may have 1 MiB, and each file also gets a header.
_FILE_BYTES = 900_000
_ACCESS = actions.ChangeAccess | actions.ChangeGrants
_WARNING = (
    "Stop at the first error. They are safe to run again from the first, but not during a sync."
)
_ADVICE = "has changed since the script was made; render the script again"


@dataclass(frozen=True, slots=True)
class _File:
    """One job. `identity` says whose it is, if the sides have two."""

    sql: str
    location: str
    project: str
    identity: str


def render_with_data(plan: Plan, context: Context, iam: Iam) -> Script:
    """Write a plan that was made for SQL alone. What SQL cannot do safely is left out, by name."""
    statements = DataStatements(context.inventory, iam, unmovable(context, plan))
    blocks = [*_with_checks(make_blocks(plan.steps, statements.of))]
    blocks = with_records(blocks, plan, context.inventory)
    problems = [*(verdict(o) for o in plan.outcomes if o.state.is_fault), *_left_out(blocks)]
    notes = [text for outcome in plan.outcomes if (text := outcome_notes(outcome))]
    files = [*_files(plan, context, blocks)]
    width = max(2, len(str(len(files))))
    named = {f"{n:0{width}}-{file.location}.sql": file for n, file in enumerate(files, 1)}
    instructions = ["Nothing to run."]
    if named:
        instructions = [*_instructions(named), _bill(plan, blocks), *_tidying(plan, context)]
    instructions += _access_changes(blocks)
    start = header(plan) + comment(*instructions)
    start = "\n".join([start + comment(*_left_out(blocks)), *notes])
    texts = {
        name: "\n".join(
            [start if number == 1 else header(replace(plan, warnings=())), _title(name), file.sql]
        )
        for number, (name, file) in enumerate(named.items(), 1)
    }
    return Script(
        text="\n".join(texts.values()) or start,
        files=texts,
        ok=not problems,
        problems=tuple(problems),
        instructions=tuple(instructions),
    )


def _with_checks(blocks: Iterator[Block]) -> Iterator[Block]:
    """Put the checks of the source in blocks of their own, since they run where it is."""
    for block in blocks:
        step = block.step
        if not block.gaps and (found := source_checks(step.precondition)):
            reason = "the source must still be as planned"
            check = replace(
                step, action=actions.Checkpoint(), reason=reason, risk=Risk.READ, bytes_billed=0
            )
            yield Block(check, [*found], block.caveat)
        if block.parts:
            yield block


def _reads_source(block: Block) -> bool:
    """Whether a block runs at the source, where no one statement can reach both sides."""
    return isinstance(block.step.action, actions.Export | actions.Checkpoint)


def _files(plan: Plan, context: Context, blocks: Sequence[Block]) -> Iterator[_File]:
    settings, destination = context.settings, plan.pairs[0].destination
    apart = settings.needs_files(context.inventory.sides[0])
    for at_source, location in ((True, plan.source_location), (False, plan.destination_location)):
        own = [block for block in blocks if (apart and _reads_source(block)) == at_source]
        identity = ("source" if at_source else "destination") if settings.two_identities else ""
        for sql in _within_limit(own):
            project = settings.job_project(destination, at_source or needs_salt(sql))
            yield _File(sql, location, project, identity)


def _within_limit(blocks: Sequence[Block]) -> Iterator[str]:
    """Join blocks into scripts. BigQuery refuses one that is only comments."""
    texts: list[str] = []
    size, runs = 0, False
    for block in blocks:
        text, is_live = block.text(), bool(block.statements) and not block.caveat
        if runs and is_live and size + len(text.encode()) > _FILE_BYTES:
            yield "\n".join(texts)
            texts, size = [], 0
        texts.append(text)
        size, runs = size + len(text.encode()) + 1, runs or is_live
    if runs:
        yield "\n".join(texts)


def _left_out(blocks: Sequence[Block]) -> list[str]:
    """Name each object that the script leaves unfinished. Access is not part of being equal."""
    reasons = {}
    for block in reversed(blocks):
        if block.gaps and not isinstance(block.step.action, _ACCESS):
            reasons[block.step.subject] = f"this step has no SQL: {block.gaps[0].text}"
        elif block.caveat:
            reasons[block.step.subject] = "it depends on what is left out"
    return [f"[left out] {subject}: {reason}" for subject, reason in reversed(reasons.items())]


def _access_changes(blocks: Sequence[Block]) -> Iterator[str]:
    for block in (block for block in blocks if isinstance(block.step.action, _ACCESS)):
        for gap in block.gaps:
            yield f"Left to you or to the next sync, on {block.step.subject}: {gap.text}"


def _title(name: str) -> str:
    return comment(f"This is {name}.")


def _instructions(files: dict[str, _File]) -> Iterator[str]:
    yield "Run these in order:"
    for name, file in files.items():
        flags = shlex.join([f"--project_id={file.project}", f"--location={file.location}"])
        salt = f" {SALT_FLAG}" if needs_salt(file.sql) else ""
        who = f"  # as the identity of the {file.identity}" if file.identity else ""
        yield f"  bq {flags} query --nouse_legacy_sql{salt} < {shlex.quote(name)}{who}"
    yield _WARNING


def _bill(plan: Plan, blocks: Sequence[Block]) -> str:
    live = [block for block in blocks if not block.caveat]
    guards = sum(s.startswith(("ASSERT", "IF ")) for block in live for s in block.statements)
    billed = sum(block.step.bytes_billed for block in live) + guards * MINIMUM_BILLED_BYTES
    moved = sum(b.step.bytes_moved for b in live if isinstance(b.step.action, actions.Load))
    dollars = format_dollars(plan.prices.dollars(billed=billed, moved=moved))
    transfer = f" and {format_bytes(moved)} through the bucket" if moved else ""
    return f"Each run bills about {format_bytes(billed)} of queries{transfer}: {dollars}."


def _tidying(plan: Plan, context: Context) -> Iterator[str]:
    exports = (step for step in plan.steps if isinstance(step.action, actions.Export))
    for dataset in dict.fromkeys(step.subject.dataset for step in exports):
        folder = shlex.quote(str(NO_RUN.folder(context.settings.buckets[0], dataset)))
        yield f"SQL cannot delete the exported files; afterwards run: gcloud storage rm -r {folder}"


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
        (o.kind.namespace, o.name): o for s in inventory.sides for o in s.destination.objects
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
            old = existing.get((subject.kind.namespace, subject.name))  # type: ignore[arg-type]
            statements = [*_opening(*intents[subject], old, _new_sql(plan, subject))]
            found.append(
                Block(
                    _titled_step(block, "it must be as planned, and its change is recorded"),
                    [*statements],
                )
            )
        found.append(block)
        if last.get(subject) is block and subject.kind is Kind.TABLE:
            ledger, record = intents[subject]
            end = stored.insert_statements(ledger, [stored.script_end_row(record, _run(record))])
            found.append(Block(_titled_step(block, "its change is complete"), [*end]))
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
    kinds = actions.CreateTable | actions.UpdateTable | PutRoutine
    own = (s.action for s in plan.steps if s.subject == subject)
    return next(
        (definition_sql(action.resource) for action in own if isinstance(action, kinds)), ""
    )


def _run(record: Record) -> str:
    """Return the name of this change, which is the same each time that the script runs."""
    return f"script-{digest(stored.record_row(record, ''))}"


def _titled_step(block: Block, reason: str) -> Step:
    """Return a step that only gives its block a title, and keeps it at the destination."""
    action = actions.SetLabels(block.step.subject.dataset, {})
    return replace(
        block.step, action=action, reason=reason, risk=Risk.ADD, bytes_billed=0, bytes_moved=0
    )
