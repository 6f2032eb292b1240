"""A plan as a script that also moves the rows, in numbered files that each run in one location."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from bqsync.model import actions
from bqsync.model.plan import MINIMUM_BILLED_BYTES, Plan, Risk
from bqsync.model.scratch import NO_RUN
from bqsync.planning.context import Context
from bqsync.planning.scripts import unmovable
from bqsync.report.script import checks
from bqsync.report.script.blocks import (
    SALT_FLAG,
    Block,
    comment,
    header,
    make_blocks,
    needs_salt,
    outcome_notes,
    verdict,
)
from bqsync.report.script.data_statements import DataStatements, Iam
from bqsync.report.script.records import with_records
from bqsync.report.script.render import Script
from bqsync.report.units import format_bytes, format_dollars

# A query's text may have 1 MiB, and each file also gets a header.
_FILE_BYTES = 900_000
_ACCESS = actions.ChangeAccess | actions.ChangeGrants
_WARNING = (
    "Stop at the first error. They are safe to run again from the first, but not during a sync."
)


@dataclass(frozen=True, slots=True)
class _File:
    """One job. `identity` says whose it is, if the sides have two."""

    sql: str
    location: str
    project: str
    identity: str


def render_with_data(plan: Plan, context: Context, iam: Iam) -> Script:
    """Write a plan that was made `by_script`. What SQL cannot do safely is left out, by name."""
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
        if not block.gaps and (found := checks.source_checks(step.precondition)):
            reason = "the source must still be as planned"
            check = replace(
                step, action=actions.Checkpoint(), reason=reason, risk=Risk.READ, bytes_billed=0
            )
            yield Block(check, [*found], block.caveat)
        if block.parts:
            yield block


def _reads_source(block: Block) -> bool:
    """Rows are copied and checked in staging only where one statement can reach both sides."""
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
