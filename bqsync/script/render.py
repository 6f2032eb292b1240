"""A plan as SQL for review: as one script, and as a file for each object."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from bqsync.model import actions
from bqsync.model.actions import Ddl
from bqsync.model.names import ObjectName, same_location
from bqsync.model.plan import Plan, Risk, Step, Subject
from bqsync.model.scratch import digest
from bqsync.report.sync.steps import is_bookkeeping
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
from bqsync.script.statements import sql_of

_UNSAFE_IN_A_PATH = re.compile(r"[^A-Za-z0-9_-]")
_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|com\d|lpt\d", re.IGNORECASE)
_MAX_LENGTH = 64


@dataclass(frozen=True, slots=True)
class Script:
    """A plan as SQL. The same plan always gives the same bytes.

    `text` is the whole script, in an order in which it can run. `files` holds each object's part
    of it, by a relative path with forward slashes. `ok` is false if any object was refused, failed,
    blocked or left out; `problems` and the script's comments name each.

    A script with data has numbered `files` instead, and `instructions` on how to run them.
    """

    text: str
    files: Mapping[str, str]
    ok: bool
    problems: tuple[str, ...] = ()
    instructions: tuple[str, ...] = ()


def render_script(plan: Plan, *, two_identities: bool = False) -> Script:
    """Write a plan as SQL, with a marked comment for whatever has no SQL form."""
    pins = _pins(plan.steps)
    made = make_blocks(plan.steps, lambda step: _sql(step.action, pins))
    blocks = [
        *_paragraphs(block for block in made if block.parts and not is_bookkeeping(block.step))
    ]
    notes = [(o.subject, text) for o in plan.outcomes if (text := outcome_notes(o))]
    parts = [*notes, *((block.step.subject, _text(block)) for block in blocks)]

    paths = file_paths([*(o.subject for o in plan.outcomes), *(subject for subject, _ in parts)])
    files: dict[str, list[str]] = {}
    for subject, text in parts:
        files.setdefault(paths[subject], []).append(text)
    texts = [text for _, text in notes]
    texts += [
        _text(_runnable(block, plan.destination_location, two_identities)) for block in blocks
    ]
    salt = (
        [f"Run this in the source's project, and give bq query the salt: {SALT_FLAG}"]
        if any(map(needs_salt, texts))
        else []
    )
    return Script(
        text="\n".join([header(plan) + comment(*salt), *(texts or [comment("Nothing to do.")])]),
        files={path: "\n".join(files[path]) for path in sorted(files)},
        ok=plan.ok,
        problems=tuple(verdict(outcome) for outcome in plan.outcomes if outcome.state.is_fault),
    )


def _pins(steps: Sequence[Step]) -> dict[ObjectName, ObjectName]:
    """Return the source of each pin that only copy jobs read. A script has no use for those."""
    pins: dict[ObjectName, ObjectName] = {}
    for action in (step.action for step in steps):
        if isinstance(action, actions.Clone):
            pins[action.table] = action.source
        elif isinstance(action, actions.CopyToStaging):
            pins[action.table] = action.sources[0].table
    queried = {
        step.action.expected.source
        for step in steps
        if isinstance(step.action, actions.ChangeRows) and step.action.expected
    }
    renamed = {step.action.staging for step in steps if isinstance(step.action, actions.Rename)}
    return {pin: read for pin, read in pins.items() if read not in queried and pin not in renamed}


def _sql(action: actions.Action, pins: Mapping[ObjectName, ObjectName]) -> Ddl:
    match action:
        case (
            actions.Clone()
            | actions.CopyToStaging()
            | actions.CreateTable()
            | actions.DropStaging()
        ) if action.table in pins:
            return []
        case actions.Copy(source=piece) if piece.table in pins:
            return sql_of(replace(action, source=replace(piece, table=pins[piece.table])))
        case _:
            return sql_of(action)


def _paragraphs(blocks: Iterable[Block]) -> Iterator[Block]:
    """Join the consecutive blocks of one object that have no SQL."""

    def paragraph(block: Block) -> object:
        step = block.step
        stands_alone = block.statements or step.risk is Risk.DESTROY
        return step if stands_alone else (step.subject, step.conditional)

    for _, group in groupby(blocks, key=paragraph):
        joined = list(group)
        yield replace(joined[0], parts=[part for block in joined for part in block.parts])


def _runnable(block: Block, location: str, two_identities: bool) -> Block:
    """Comment out SQL that needs another location or identity than the script's."""
    query = _query(block.step.action)
    if block.caveat or not query:
        return block
    if not same_location(query.location, location):
        return replace(block, caveat=f"[elsewhere] This script runs in {location}.")
    if two_identities and query.reads_source:
        return replace(block, caveat="[elsewhere] This script runs as the destination's identity.")
    return block


def _text(block: Block) -> str:
    if query := _query(block.step.action):
        return block.text(f"Runs in {query.location}{f' under {query.key}' if query.key else ''}.")
    return block.text()


def _query(action: actions.Action) -> actions.Query | None:
    if isinstance(action, actions.TakeFingerprints | actions.ChangeRows):
        return action.query
    return action.select if isinstance(action, actions.Export) else None


def file_paths(subjects: Iterable[Subject]) -> dict[Subject, str]:
    """Return `project/dataset/tables/name.sql`, with `routines` or `models` for those.

    A name that had to be changed, or that differs from another only in case, ends in `~`
    and a digest of the true name. A table and the view that replaces it share their file.
    """
    places = {subject: _path_parts(subject) for subject in subjects}
    prefixes = {place[:end] for place in places.values() for end in range(1, len(place) + 1)}
    case_counts = Counter(map(_lower_last, prefixes))
    names = {
        prefix: _safe_name(prefix[-1], case_counts[_lower_last(prefix)] > 1) for prefix in prefixes
    }
    return {
        subject: "/".join(names[place[: end + 1]] for end in range(len(place))) + ".sql"
        for subject, place in places.items()
    }


def _path_parts(subject: Subject) -> tuple[str, ...]:
    project = (subject.dataset.project, subject.dataset.dataset)
    if isinstance(subject.name, ObjectName):
        return (*project, f"{subject.kind.namespace}s", subject.name.name)
    return (*project, "dataset")


def _lower_last(prefix: tuple[str, ...]) -> tuple[str, ...]:
    return (*prefix[:-1], prefix[-1].lower())


def _safe_name(name: str, has_case_clash: bool) -> str:
    safe = _UNSAFE_IN_A_PATH.sub("_", name)[:_MAX_LENGTH]
    if safe and safe == name and not has_case_clash and not _WINDOWS_DEVICE.fullmatch(name):
        return name
    return f"{safe}~{digest(ascii(name), length=12)}"
