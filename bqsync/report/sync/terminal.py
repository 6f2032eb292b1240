"""Plans, syncs and verifications as text for a terminal or a pipe."""

import re
import textwrap
from collections.abc import Iterable

from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style

from bqsync.model.plan import Outcome, Plan, State
from bqsync.model.proof import ObjectProof, Proof, Verdict
from bqsync.model.results import SyncResult
from bqsync.model.words import counted
from bqsync.report.sync import summary
from bqsync.report.sync.steps import step_lines
from bqsync.report.text import diff, format_duration, lines, one_line

RUN_AGAIN = "Run the same command again to finish the work."
_TONES = {"good": "bold green", "warn": "bold yellow", "bad": "bold red"}
_STATES = {
    State.CREATED: "green",
    State.COPIED: "cyan",
    State.UPDATED: "cyan",
    State.REPLACED: "magenta",
    State.REMOVED: "red",
    State.UNCHANGED: "dim",
    State.UNDECIDED: "yellow",
    State.SKIPPED: "yellow",
    State.REFUSED: "bold red",
    State.FAILED: "bold red",
    State.BLOCKED: "red",
}
_VERDICTS = {Verdict.EQUAL: "green", Verdict.DIFFERENT: "bold red", Verdict.NOT_CHECKED: "yellow"}
_DIFF = {"+": "green", "-": "red", "@": "dim"}
_COMMAND = re.compile("`[^`]+`")
_PARTITIONS_SHOWN = 20
_STOPPED = "stopped"
_STOPPED_SHOWN = 20


def show_plan(plan: Plan, console: Console, *, verbose: bool = False) -> None:
    """Print a line for each object, with its steps if `verbose`, and then the totals."""
    page = TerminalText(console)
    for section in summary.sections(plan):
        page.line((str(section), "bold"))
        for entry in section.entries:
            _planned(page, entry, verbose)
        if not section.entries:
            page.prose("nothing to do", 2, "dim")
        page.gap()
    page.warnings(plan.warnings)
    page.gap()
    headline = summary.plan_headline(plan)
    page.prose(headline.title, style=_TONES[headline.tone])
    for note in summary.plan_notes(plan):
        page.prose(note)
    page.show()


def show_sync(result: SyncResult, console: Console) -> None:
    """Print what changed, then whatever was left out or went wrong, then the summary."""
    page = TerminalText(console)
    for outcome in result.outcomes:
        if outcome.state.is_change:
            moved = summary.partitions_moved(outcome)
            page.line(*_heading(outcome), (f" ({moved})" if moved else "", "dim"))
            _loss(page, outcome, 10)
    page.gap()
    page.warnings(summary.sync_warnings(result))
    page.warnings(f"{o.subject}: {warning}" for o in result.outcomes for warning in o.warnings)
    page.gap()
    for state in (State.SKIPPED, State.UNDECIDED, State.BLOCKED, State.REFUSED, State.FAILED):
        for outcome in result.outcomes:
            if outcome.state is state and outcome.code != _STOPPED:
                page.line(*_heading(outcome))
                page.prose(summary.coded_reason(outcome), 10)
                _loss(page, outcome, 10)
    _stopped(page, [outcome for outcome in result.outcomes if outcome.code == _STOPPED])
    page.gap()
    headline, counts = summary.sync_headline(result), summary.StateCounts.of(result.outcomes).done()
    page.prose(f"{headline.title}: {counts}", style=_TONES[headline.tone])
    page.prose(f"{summary.spending(result.cost)}, {format_duration(result.ended - result.started)}")
    for note in summary.loss_notes(result.outcomes):
        page.prose(note, style="red")
    for note in summary.not_in_plan_notes(result.outcomes):
        page.prose(note, style="yellow")
    for note in (*summary.instant_notes(result.as_of), *summary.shallow_notes(result.outcomes)):
        page.prose(note, style="yellow")
    for note in result.plan.notes:
        page.prose(note)
    if result.interrupted:
        page.prose(RUN_AGAIN)
    if result.undo:
        page.prose(f"To undo this run: `{result.undo}`")
    page.show()


def show_proof(proof: Proof, console: Console) -> None:
    """Print each object's verdict, the worst last, then the verdict on the whole."""
    page = TerminalText(console)
    for exclusion in proof.out_of_scope:
        page.line((f"{'left out':<12}{exclusion.kind} {exclusion.name}: {exclusion.reason}", "dim"))
    for verdict in Verdict:
        for checked in proof.objects:
            if checked.verdict is verdict:
                _checked(page, checked)
    page.gap()
    page.warnings(proof.warnings)
    page.gap()
    headline = summary.proof_headline(proof)
    page.prose(f"{headline.title}: {summary.proof_counts(proof)}", style=_TONES[headline.tone])
    took = format_duration(proof.ended - proof.started)
    page.prose(f"{summary.spending(proof.cost, moves=False)}, {took}")
    for limit in summary.proof_limits(proof):
        page.prose(limit, style="yellow")
    page.show()


class TerminalText:
    """Styled lines. They reach rich as finished segments, so nothing is read as markup or cut."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._width = max(console.width, 40) if console.is_terminal else None
        self._segments: list[Segment] = []
        self._is_after_gap = True

    @property
    def wraps(self) -> bool:
        return self._width is not None

    def line(self, *parts: tuple[str, str]) -> None:
        self._segments += [
            Segment(one_line(text), Style.parse(style) if style else None) for text, style in parts
        ]
        self._segments.append(Segment.line())
        self._is_after_gap = False

    def prose(self, text: str, indent: int = 0, style: str = "", bullet: str = "") -> None:
        """Add text. It is wrapped between words for a terminal, and not at all for a pipe."""
        margin = " " * indent + bullet
        for paragraph in filter(None, lines(text)):
            for line in self._wrapped(paragraph, len(margin)):
                self.line((margin + line, style))
                margin = " " * len(margin)

    def warnings(self, warnings: Iterable[str], indent: int = 0) -> None:
        for warning in warnings:
            self.prose(warning, indent, "yellow", bullet="warning: ")

    def gap(self) -> None:
        if not self._is_after_gap:
            self._segments.append(Segment.line())
            self._is_after_gap = True

    def show(self) -> None:
        self._console.print(Segments(self._segments), crop=False, end="")

    def _wrapped(self, text: str, margin: int) -> list[str]:
        if self._width is None:
            return [text]
        # A command stays on one line, so that it can be copied.
        text = _COMMAND.sub(lambda command: command[0].replace(" ", "\0"), text)
        width = self._width - margin
        wrapped = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
        return [line.replace("\0", " ") for line in wrapped]


def _planned(page: TerminalText, entry: summary.PlanEntry, verbose: bool) -> None:
    outcome = entry.outcome
    sign, verb = summary.PLANNED[outcome.state][0], summary.planned_word(outcome)
    reason, loss = summary.coded_reason(outcome), summary.loss_note(outcome)
    is_long = outcome.state.is_fault or outcome.state is State.SKIPPED
    page.line(
        (f"  {sign} {verb} ", _STATES[outcome.state]),
        (f"{outcome.subject.kind} ", ""),
        (str(outcome.subject.name), "bold"),
        (f" ({entry.size})" if entry.size else "", "dim"),
        (f": {reason}" if reason and not (is_long and page.wraps) else "", ""),
        ("  DESTRUCTIVE" if entry.destructive or loss else "", "bold red"),
        (f" {loss}" if loss else "", "red"),
    )
    if is_long and page.wraps:
        page.prose(reason, 6)
    if verbose or outcome.shows_route:
        page.prose(outcome.route, 4, bullet="route: ")
    if verbose:
        _steps(page, entry)
    else:
        page.prose("\n".join(map(one_line, entry.grants)), 6)
    for line in diff(*outcome.sql) if outcome.sql else ():
        page.line((f"      | {line}", _DIFF.get(line[0], "")))
    page.warnings(outcome.warnings, 4)


def _steps(page: TerminalText, entry: summary.PlanEntry) -> None:
    for step in step_lines(entry.steps, entry.outcome.reason):
        if step.destructive:
            page.prose(f"DESTRUCTIVE {step.text}", 6, "bold red", bullet="! ")
        else:
            page.prose(step.text, 6, "dim", bullet="- ")
        for detail in step.details:
            page.prose(detail, 10)


def _loss(page: TerminalText, outcome: Outcome, indent: int) -> None:
    page.prose(summary.loss_note(outcome), indent, "red", bullet="DESTRUCTIVE ")


def _stopped(page: TerminalText, outcomes: list[Outcome]) -> None:
    """List the first few objects that a stopped run did not reach. There may be thousands."""
    for outcome in outcomes[:_STOPPED_SHOWN]:
        page.line(*_heading(outcome))
    if rest := len(outcomes[_STOPPED_SHOWN:]):
        page.prose(f"and {rest:,} more, which --json and --report name", 10)
    for reason in dict.fromkeys(map(summary.coded_reason, outcomes)):
        page.prose(reason, 10)


def _heading(outcome: Outcome) -> list[tuple[str, str]]:
    word = summary.state_word(outcome)
    return [(f"{word:<10}", _STATES[outcome.state]), (str(outcome.subject), "")]


def _checked(page: TerminalText, checked: ObjectProof) -> None:
    partitions = sum(bool(found.id) for found in checked.partitions)
    page.line(
        (f"{checked.verdict:<12}", _VERDICTS[checked.verdict]),
        (f"{checked.kind} {checked.destination}", ""),
        (f" ({counted(partitions, 'partition')})" if partitions else "", "dim"),
    )
    for reason in checked.reasons:
        page.prose(reason, 12)
    unequal = summary.unequal_partitions(checked)
    for found in unequal[:_PARTITIONS_SHOWN]:
        page.prose(summary.partition_finding(found), 12, bullet="- ")
    if rest := len(unequal[_PARTITIONS_SHOWN:]):
        page.prose(f"and {rest:,} more; --json lists them all", 12, bullet="- ")
