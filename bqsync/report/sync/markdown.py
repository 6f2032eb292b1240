"""A plan as a pull request comment."""

import html
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from bqsync.model.names import ObjectName
from bqsync.model.plan import Plan
from bqsync.model.words import counted
from bqsync.report.sync import summary
from bqsync.report.sync.steps import step_lines
from bqsync.report.text import code_span, diff, longest_ticks, one_line, shortened

# GitHub refuses a comment of over 65,536 characters.
_MAX_CHARACTERS = 60_000
_MAX_ENTRY = 20_000
_MAX_LINE = 1_000
_MAX_DIFF_LINES = 60
_MAX_WARNINGS = 10
_MOST_UNFOLDED = 20
# What folding a section's list adds to it, at most.
_FOLD_CHARACTERS = 100
_PUNCTUATION = re.compile(r"[\\`*_\[\]<>&|~#$!]|^[-+=]")
_LIST_NUMBER = re.compile(r"^\d+(?=[.)])")
# GitHub turns these into mentions and links even when they are escaped, but not inside code.
_AUTOLINKED_WORD = re.compile(r"(?<!\S)(\S*(?:@|://|www\.|#\d)\S*?)(?=[,:;.]?(?:\s|$))")


@dataclass
class _Item:
    """One object in the comment. `lines` and `detail` stay empty unless they fit."""

    entry: summary.PlanEntry
    lines: str = ""
    detail: str = ""

    @property
    def needs_attention(self) -> bool:
        return self.entry.outcome.state.is_fault or self.entry.destructive


def plan_markdown(plan: Plan, *, verbose: bool = False) -> str:
    """Return the totals, a line for each object, and folded details, in 60,000 characters.

    Every object gets its line before any gets its details. Where not everything fits, problems and
    destructive changes are kept first.
    """
    head = [f"### bqsync: {summary.plan_headline(plan).title}", ""]
    head += [f"- {_text(note)}" for note in summary.plan_notes(plan)]
    head += [f"- **Warning:** {_text(warning)}" for warning in plan.warnings[:_MAX_WARNINGS]]
    if rest := len(plan.warnings[_MAX_WARNINGS:]):
        head.append(f"- and {counted(rest, 'more warning')}")
    opening = "\n".join(head) + "\n"

    sections = {_title(s): [_Item(entry) for entry in s.entries] for s in summary.sections(plan)}
    room = _fit_lines(sections, _MAX_CHARACTERS - len(opening) - 300)
    items = sorted((item for found in sections.values() for item in found), key=_priority)
    without_detail = 0
    for item in (item for item in items if item.lines):
        detail = _detail(item.entry, verbose)
        if len(detail) <= room:
            item.detail, room = detail, room - len(detail)
        else:
            without_detail += 1
    parts = [opening, *(_section(title, found) for title, found in sections.items())]
    if left_out := sum(not item.lines for item in items):
        parts.append(f"\n**{counted(left_out, 'more object')} did not fit.** See `bqsync plan`.\n")
    if without_detail:
        objects = counted(without_detail, "object")
        parts.append(f"\n**The details of {objects} did not fit.** See `bqsync plan`.\n")
    return "".join(parts)


def _priority(item: _Item) -> tuple[bool, bool]:
    return not item.entry.outcome.state.is_fault, not item.entry.destructive


def _fit_lines(sections: Mapping[str, list[_Item]], room: int) -> int:
    """Give as many items as possible their lines, and return the room that is left."""
    places = [(item, title) for title, items in sections.items() for item in items]
    is_tight = sum(len(_line(item.entry)) for item, _ in places) > room // 2
    titled: set[str] = set()
    for item, title in sorted(places, key=lambda place: _priority(place[0])):
        line = _line(item.entry, short=is_tight)
        needed = len(line) + (0 if title in titled else len(title) + _FOLD_CHARACTERS)
        if needed > room:
            return 0
        item.lines, room = line, room - needed
        titled.add(title)
    return room


def _title(section: summary.Section) -> str:
    source = f"{code_span(section.source)} to " if section.source else ""
    return f"\n#### {source}{code_span(section.destination)}\n\n"


def _section(title: str, items: list[_Item]) -> str:
    if not (shown := [item for item in items if item.lines]):
        return ""
    routine = [item for item in shown if not item.needs_attention]
    if len(routine) <= _MOST_UNFOLDED:
        lines = "".join(item.lines for item in shown)
    else:
        lines = "".join(item.lines for item in shown if item.needs_attention)
        heading = f"{counted(len(routine), 'object')} with nothing destructive"
        lines += _folded(heading, "".join(item.lines for item in routine))
    return title + lines + "".join(item.detail for item in shown)


def _line(entry: summary.PlanEntry, *, short: bool = False) -> str:
    """With `short`, the name lacks its dataset, which the section's title gives."""
    outcome, name = entry.outcome, entry.outcome.subject.name
    shown = name.name if short and isinstance(name, ObjectName) else name
    verb, loss = summary.planned_word(outcome), summary.loss_note(outcome)
    parts = [
        f"- **{verb.capitalize()}** {outcome.subject.kind} {code_span(shown)}",
        f" ({entry.size})" if entry.size else "",
        f": {_text(outcome.reason)}" if outcome.reason else "",
        f" ({code_span(outcome.code)})" if outcome.code else "",
        f". **Destructive**{f': {loss}' if loss else ''}" if entry.destructive or loss else "",
        f". **{counted(len(outcome.warnings), 'warning')}**" if outcome.warnings else "",
    ]
    return "".join(parts) + "\n"


def _detail(entry: summary.PlanEntry, verbose: bool) -> str:
    outcome = entry.outcome
    changes = diff(*outcome.sql) if outcome.sql else []
    steps = [*_step_lines(entry)] if verbose else [f"- {_text(grant)}" for grant in entry.grants]
    warnings = [f"- **Warning:** {_text(warning)}" for warning in outcome.warnings]
    parts = {"warnings": warnings, "steps" if verbose else "access": steps, "changed SQL": changes}
    if not (contents := ", ".join(name for name, part in parts.items() if part)):
        return ""
    body = _within((*warnings, *steps), _MAX_ENTRY, "- {} more lines")
    body += ["", *_fenced(changes)] if changes else []
    name = html.escape(one_line(outcome.subject.name))
    return _folded(f"<code>{name}</code>: {contents}", "\n".join(body).lstrip() + "\n")


def _folded(heading: str, body: str) -> str:
    return f"\n<details><summary>{heading}</summary>\n\n{body}\n</details>\n"


def _step_lines(entry: summary.PlanEntry) -> Iterator[str]:
    if entry.outcome.route:
        yield f"- Route: {_text(entry.outcome.route)}"
    for step in step_lines(entry.steps, entry.outcome.reason):
        yield f"- {'**Destructive:** ' if step.destructive else ''}{_text(step.text)}"
        yield from (f"  - {_text(detail)}" for detail in step.details)


def _within(lines: Iterable[str], room: int, more: str) -> list[str]:
    kept, rest = [], 0
    for line in lines:
        room -= len(line)
        if room < 0:
            rest += 1
        else:
            kept.append(line)
    return [*kept, more.format(rest)] if rest else kept


def _fenced(changes: list[str]) -> list[str]:
    shown = [shortened(line, 200) for line in changes[:_MAX_DIFF_LINES]]
    if rest := len(changes[_MAX_DIFF_LINES:]):
        shown.append(f"@@ {counted(rest, 'more line')} @@")
    fence = "`" * max(3, longest_ticks("\n".join(shown)) + 1)
    return [f"{fence}diff", *shown, fence]


def _text(text: str) -> str:
    parts = _AUTOLINKED_WORD.split(shortened(one_line(text).strip(), _MAX_LINE))
    escaped = (
        code_span(part) if n % 2 else _PUNCTUATION.sub(r"\\\g<0>", part)
        for n, part in enumerate(parts)
    )
    return _LIST_NUMBER.sub(r"\g<0>\\", "".join(escaped))
