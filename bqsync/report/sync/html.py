"""A plan, a sync or a verification as one self-contained HTML page, with no scripts."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import groupby

from bqsync.model.fingerprints import Fingerprint
from bqsync.model.names import Pair
from bqsync.model.partitioning import WHOLE, partition_order
from bqsync.model.plan import Cost, Outcome, PartitionState, Plan, State
from bqsync.model.proof import ObjectProof, PartitionProof, Proof, Verdict
from bqsync.model.results import SyncResult
from bqsync.model.words import counted, listed
from bqsync.report.pages import render_page
from bqsync.report.sync import summary
from bqsync.report.sync.steps import steps_by_subject
from bqsync.report.text import (
    diff,
    format_bytes,
    format_dollars,
    format_duration,
    format_minute,
    shortened,
)

# Each state of a partition and its class in the style sheet, the most serious first.
_PATTERNS: dict[str, str] = {
    PartitionState.FAILED: "bad",
    Verdict.DIFFERENT: "bad",
    Verdict.NOT_CHECKED: "open",
    PartitionState.UNDECIDED: "open",
    PartitionState.DEFERRED: "open",
    PartitionState.REMOVED: "gone",
    PartitionState.COPIED: "moved",
    PartitionState.SHALLOW: "thin",
    PartitionState.SAME: "same",
    Verdict.EQUAL: "same",
    PartitionState.OUTSIDE: "out",
}
# The sections of a page in their order, each with its tone.
_DATASETS = "datasets"
_SYNC_GROUPS: dict[str, str] = {
    State.FAILED: "bad",
    State.REFUSED: "bad",
    State.BLOCKED: "bad",
    State.UNDECIDED: "warn",
    State.SKIPPED: "warn",
    State.REMOVED: "drop",
    State.COPIED: "work",
    State.UNCHANGED: "good",
    _DATASETS: "none",
}
_PLAN_GROUPS = {
    State.FAILED: "bad",
    State.REFUSED: "bad",
    State.BLOCKED: "bad",
    State.REMOVED: "drop",
    State.REPLACED: "drop",
    State.COPIED: "work",
    State.UPDATED: "work",
    State.CREATED: "work",
    State.UNDECIDED: "warn",
    State.SKIPPED: "warn",
    State.UNCHANGED: "good",
}
_PROOF_GROUPS = {Verdict.DIFFERENT: "bad", Verdict.NOT_CHECKED: "warn", Verdict.EQUAL: "good"}

_MAX_DESCRIPTION = 240
_PARTITIONS_NAMED = 8


@dataclass(frozen=True, kw_only=True, slots=True)
class _RowLimit:
    """A limit on detail that the rows of a section share: the fewer rows, the more for each."""

    total: int
    least: int
    most: int

    def each(self, rows: int) -> int:
        return max(self.least, min(self.most, self.total // rows))


_SEGMENTS = _RowLimit(total=30_000, least=8, most=160)
_FINDINGS = _RowLimit(total=5_000, least=1, most=100)
_DIFF_LINES = _RowLimit(total=20_000, least=8, most=400)


@dataclass(frozen=True, slots=True)
class Segment:
    """A part of a partition strip: `size` adjacent partitions, drawn in their worst `state`."""

    state: str
    size: int
    label: str


@dataclass(frozen=True, kw_only=True, slots=True)
class _Row:
    kind: str
    name: str
    description: str = ""
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    segments: Sequence[Segment] = ()
    caption: str = ""
    diff: Sequence[str] = ()
    findings: Sequence[PartitionProof] = ()
    omitted: int = 0


@dataclass(frozen=True, slots=True)
class _Group:
    title: str
    tone: str
    rows: Sequence[_Row]


def plan_page(plan: Plan) -> str:
    steps = steps_by_subject(plan)
    entries = [summary.PlanEntry(o, steps.get(o.subject, ())) for o in plan.outcomes]
    entries.sort(key=lambda entry: (not entry.destructive, str(entry.outcome.subject.name)))
    objects = [entry for entry in entries if summary.is_counted(entry.outcome)]
    sections = {
        (summary.planned_title(state), tone): [e for e in objects if e.outcome.state is state]
        for state, tone in _PLAN_GROUPS.items()
    }
    sections[_DATASETS, "none"] = [e for e in entries if not summary.is_counted(e.outcome)]
    headline, cost = summary.plan_headline(plan), plan.estimate
    title, _, counts = headline.title.partition(": ")
    return _page(
        command="plan",
        headline=replace(headline, title=title),
        counts=counts,
        limits=[
            *summary.loss_notes(plan.outcomes),
            *summary.instant_notes(plan.as_of),
            *summary.shallow_notes(plan.outcomes),
        ],
        warnings=plan.warnings,
        pairs=plan.pairs,
        facts={
            "Locations": f"{plan.source_location} to {plan.destination_location}",
            "To move": format_bytes(cost.bytes_moved),
            "To scan": format_bytes(cost.bytes_scanned),
            "Jobs": f"{cost.jobs:,}",
            "Estimate": format_dollars(cost.dollars),
            "Planning": format_dollars(plan.spent.dollars),
        },
        groups=[
            _Group(name, tone, [_plan_row(entry, len(found)) for entry in found])
            for (name, tone), found in sections.items()
        ],
        footnote="This is a plan. Nothing has been written.",
    )


def sync_page(result: SyncResult) -> str:
    outcomes: dict[str, list[Outcome]] = {title: [] for title in _SYNC_GROUPS}
    for outcome in result.outcomes:
        if summary.is_counted(outcome) or outcome.state is not State.UNCHANGED or outcome.warnings:
            outcomes[_group_title(outcome)].append(outcome)
    groups = [
        _Group(title, tone, [_sync_row(o, len(outcomes[title])) for o in outcomes[title]])
        for title, tone in _SYNC_GROUPS.items()
    ]
    plan = result.plan
    return _page(
        command=result.command,
        headline=summary.sync_headline(result),
        counts=summary.StateCounts.of(result.outcomes).done(),
        limits=[
            *summary.loss_notes(result.outcomes),
            *summary.not_in_plan_notes(result.outcomes),
            *summary.instant_notes(result.as_of),
            *summary.shallow_notes(result.outcomes),
        ],
        warnings=summary.sync_warnings(result),
        pairs=plan.pairs,
        facts={
            **_times(result.started, result.ended),
            "Locations": f"{plan.source_location} to {plan.destination_location}",
            "Moved": format_bytes(result.cost.bytes_moved),
            **_spending(result.cost),
        },
        groups=groups,
        footnote=f"Run {result.run}." + (f" To undo it: {result.undo}" if result.undo else ""),
    )


def proof_page(proof: Proof, *, failure: str = "", notes: Sequence[str] = ()) -> str:
    """Return a proof as a page. A cutover adds its `failure`, if any, and its `notes`."""
    headline = summary.proof_headline(proof)
    objects = {found: [o for o in proof.objects if o.verdict is found] for found in Verdict}
    groups = [
        _Group(found, tone, [_proof_row(o, len(objects[found])) for o in objects[found]])
        for found, tone in _PROOF_GROUPS.items()
    ]
    left_out = [_Row(kind=x.kind, name=str(x.name), notes=[x.reason]) for x in proof.out_of_scope]
    return _page(
        command="verify",
        headline=replace(headline, title=failure, tone="bad") if failure else headline,
        counts=summary.proof_counts(proof),
        limits=[*notes, *summary.proof_limits(proof)],
        warnings=proof.warnings,
        pairs=proof.pairs,
        facts={**_times(proof.started, proof.ended), "Depth": proof.depth, **_spending(proof.cost)},
        groups=[*groups, _Group("out of scope", "none", left_out)],
        footnote="With --json, verify gives every fingerprint, query and job id.",
    )


def _page(
    *, headline: summary.Headline, groups: Sequence[_Group], pairs: Sequence[Pair], **values: object
) -> str:
    shown = {segment.state for group in groups for row in group.rows for segment in row.segments}
    return render_page(
        "report.html",
        **values,
        title=headline.title,
        tone=headline.tone,
        pairs=pairs,
        groups=[group for group in groups if group.rows],
        legend=[state for state in reversed(_PATTERNS) if state in shown],
        patterns=_PATTERNS,
        rows_of=_rows,
        columns_of=_columns,
    )


def _group_title(outcome: Outcome) -> str:
    """Group as the summary counts, so that the two agree."""
    if not summary.is_counted(outcome):
        return _DATASETS
    return State.COPIED if outcome.state in summary.COUNTED_AS_COPIED else outcome.state


def _sync_row(outcome: Outcome, section_size: int) -> _Row:
    segments, diff_lines = _SEGMENTS.each(section_size), _DIFF_LINES.each(section_size)
    changes = diff(*outcome.sql) if outcome.sql else []
    reason, kind = summary.coded_reason(outcome), outcome.subject.kind
    state, loss = summary.state_word(outcome), summary.loss_note(outcome)
    route = outcome.route and f"Route: {outcome.route}"
    return _Row(
        kind=kind if _group_title(outcome) == state else f"{kind}, {state}",
        name=str(outcome.subject.name),
        description=shortened(outcome.description, _MAX_DESCRIPTION),
        notes=[note for note in (reason, loss and f"Destructive: {loss}", route) if note],
        warnings=outcome.warnings,
        segments=strip(outcome.partitions, worst_first=list(_PATTERNS), limit=segments),
        caption=_caption(outcome.partitions),
        diff=[shortened(line, 400) for line in changes[:diff_lines]],
        omitted=len(changes[diff_lines:]),
    )


def _plan_row(entry: summary.PlanEntry, section_size: int) -> _Row:
    outcome, row = entry.outcome, _sync_row(entry.outcome, section_size)
    unexplained = entry.destructive and not summary.loss_note(outcome)
    return replace(
        row,
        kind=", ".join(filter(None, (outcome.subject.kind, entry.size))),
        notes=[*row.notes, *(["Destructive"] if unexplained else []), *entry.grants],
        caption=row.caption.replace("copied", "to copy").replace("removed", "to remove"),
    )


def _proof_row(checked: ObjectProof, section_size: int) -> _Row:
    segments, findings = _SEGMENTS.each(section_size), _FINDINGS.each(section_size)
    states = {found.id: found.verdict for found in checked.partitions}
    unequal = summary.unequal_partitions(checked)
    rows = sum(found.source.rows for found in checked.partitions if found.source)
    return _Row(
        kind=checked.kind,
        name=str(checked.destination),
        description=shortened(checked.description, _MAX_DESCRIPTION),
        notes=[*checked.reasons, *_check_times(checked)],
        segments=strip(states, worst_first=list(_PATTERNS), limit=segments),
        caption=_caption(states) + (f"; {counted(rows, 'row')} at the source" if rows else ""),
        findings=unequal[:findings],
        omitted=len(unequal[findings:]),
    )


def _check_times(checked: ObjectProof) -> Iterator[str]:
    """Yield a line for each time, if an earlier run checked any of the partitions."""
    if not any(partition.is_reused for partition in checked.partitions):
        return
    by_time: dict[datetime, list[str]] = defaultdict(list)
    for partition in checked.partitions:
        if partition.checked:
            by_time[partition.checked].append(partition.id)
    for time, ids in sorted(by_time.items()):
        what = f"{counted(len(ids), 'partition')} ({listed(ids, _PARTITIONS_NAMED)})"
        yield f"Checked {time:%Y-%m-%d %H:%M:%S} UTC: {what if any(ids) else 'all rows'}"


def _caption(states: Mapping[str, str]) -> str:
    """Say in words what a strip shows."""
    if WHOLE in states:
        return f"not partitioned: {states[WHOLE]}"
    counts = Counter(states.values())
    parts = ", ".join(f"{counts[state]:,} {state}" for state in _PATTERNS if counts[state])
    return f"{counted(len(states), 'partition')}: {parts}" if states else ""


def _times(started: datetime, ended: datetime) -> dict[str, str]:
    return {
        "Started": f"{format_minute(started)} UTC",
        "Took": format_duration(ended - started),
    }


def _spending(cost: Cost) -> dict[str, str]:
    return {
        "Scanned": format_bytes(cost.bytes_scanned),
        "Billed": format_bytes(cost.bytes_billed),
        "Jobs": f"{cost.jobs:,}",
        "Cost": format_dollars(cost.dollars),
    }


def _rows(fingerprint: Fingerprint | None) -> str:
    return f"{fingerprint.rows if fingerprint else 0:,}"


def _columns(names: Iterable[str]) -> str:
    return listed(list(names), 12)


def strip(states: Mapping[str, str], *, worst_first: Sequence[str], limit: int) -> list[Segment]:
    """Draw partitions as at most `limit` segments. One bad one among thousands always shows."""
    ids = sorted(states, key=partition_order)
    runs = [list(run) for _, run in groupby(ids, key=states.__getitem__)]

    def worst(run: Sequence[str]) -> str:
        return min({states[partition] for partition in run}, key=worst_first.index)

    if len(runs) > limit:
        cells = (ids[len(ids) * n // limit : len(ids) * (n + 1) // limit] for n in range(limit))
        runs = [[p for cell in similar for p in cell] for _, similar in groupby(cells, key=worst)]
    return [Segment(worst(run), len(run), _label(run, states)) for run in runs]


def _label(run: Sequence[str], states: Mapping[str, str]) -> str:
    span = (run[0] or "all rows") if len(run) == 1 else f"{run[0]} to {run[-1]}"
    counts = Counter(states[partition] for partition in run)
    if len(run) == 1:
        return f"{span}: {states[run[0]]}"
    return f"{span}: {', '.join(f'{n:,} {state}' for state, n in counts.items())}"
