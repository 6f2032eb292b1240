"""What an impact report says, for the terminal and the HTML page alike."""

import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from bqsync.insights.impact import Impact
from bqsync.insights.impact.blockers import Blocker
from bqsync.insights.impact.size import Size
from bqsync.insights.impact.systems import System
from bqsync.insights.impact.waves import Join, Wave
from bqsync.model.names import ObjectName
from bqsync.model.words import counted, listed
from bqsync.report.grids import Section
from bqsync.report.insights import terminal
from bqsync.report.text import format_bytes, format_dollars, format_minute, one_line, shortened

# Without --verbose, these keep the report to one screen.
_MOST_SYSTEMS, _MOST_WAVES, _MOST_ROWS, _MOST_CHARACTERS = 10, 3, 4, 36
_NEEDS = {
    True: "required: another location",
    False: "optional: same location",
    None: "required if the location changes",
}


class WaveText(NamedTuple):
    """A wave in words. `arguments` are ready to paste after `bqsync sync`."""

    summary: str
    reasons: list[str]
    arguments: str


def impact_lines(impact: Impact, *, verbose: bool) -> Iterator[str]:
    first, more = impact.pairs[0], len(impact.pairs) - 1
    yield one_line(f"{first.source} -> {first.destination}{f', and {more:,} more' * bool(more)}")
    yield conclusion(impact)
    for section in uncopied(impact):
        yield from section.lines()
    yield from _system_lines(impact.systems, verbose=verbose)
    yield from _wave_lines(impact.waves, verbose=verbose)
    yield from blockers(impact.blockers).lines(None if verbose else _MOST_ROWS)
    facts = "; ".join(f"{name.lower()} {fact}" for name, fact in size_facts(impact.size).items())
    yield from ("", f"Size: {facts}")
    yield from _missing_ref_lines(impact, verbose=verbose)
    if verbose:
        for section in details(impact, 3):
            yield from section.lines()
        yield from terminal.query_lines(impact.usage.queries)
    else:
        yield from _exposures(impact, 2).lines(_MOST_ROWS)
    yield ""
    yield from terminal.coverage_lines(impact.coverage, brief=not verbose)
    yield from (one_line(f"  {label:<12}{text}") for label, text in limits(impact))
    if not verbose:
        yield from ("", "For users, tables and queries, add --verbose or --report FILE.html.")


def conclusion(impact: Impact) -> str:
    coverage = impact.coverage
    if users := impact.usage.users:
        last = format_minute(max(user.last for user in users))
        return f"In use by {counted(len(users), 'user')}, last at {last} UTC."
    whose = " by the chosen users" if coverage.user_filters else ""
    window = f"{format_minute(coverage.since)} to {format_minute(coverage.until)}"
    is_blind = coverage.is_exhaustive and not all(each.is_accepted for each in impact.unseen)
    is_sure = coverage.is_complete and not is_blind
    caveat = "" if is_sure else ", but one may have been missed; see Coverage"
    lacks_copies = not all(each.is_excluded for each in impact.uncopied or ())
    copies = " Not everything has a copy." if lacks_copies else ""
    return f"No reads or writes{whose} seen from {window} UTC{caveat}.{copies}"


def limits(impact: Impact) -> Iterator[tuple[str, str]]:
    """Yield a label and a text for each blind spot. They matter less once a use has been seen."""
    for each in impact.unseen:
        if impact.coverage.is_exhaustive or not impact.is_in_use:
            yield "Accepted" if each.is_accepted else "Not seen", f"{each.kind}: {each.description}"
    kinds = ",".join(each.kind for each in impact.unseen)
    is_blind = not all(each.is_accepted for each in impact.unseen)
    if is_blind and impact.coverage.is_exhaustive and not impact.is_in_use:
        yield "To accept", f"--accept-unseen {kinds}"


def uncopied(impact: Impact) -> Iterator[Section]:
    for title, is_excluded in (("Without a copy", False), ("Excluded, and without a copy", True)):
        found = (each for each in impact.uncopied or () if each.is_excluded == is_excluded)
        yield Section(title, ("Name", "Kind", "Why"), [(e.name, e.kind, e.reason) for e in found])


def systems(found: Iterable[System], limit: int | None = None) -> Section:
    """`limit` is the most names in a cell."""
    rows = [
        (
            each.kind,
            each.name or _names(each.users, limit),
            each.project or None,
            format_minute(each.last_run),
            _tables(each.writes, limit),
            _tables(each.reads, limit),
        )
        for each in found
    ]
    headings = ("System", "Name", "Project", "Last run", "Writes", "Reads")
    return Section("What to repoint", headings, rows, otherwise="nothing seen")


def wave_text(wave: Wave, limit: int | None) -> WaveText:
    """`limit` is the most joins to give as reasons."""
    summary = f"{counted(len(wave.pairs), 'dataset')}, {format_bytes(wave.size_bytes)}"
    if wave.added:
        added = _names([pair.source for pair in wave.added], limit and 3)
        summary += f"; also needs {added} (in no pair; check the suggested names)"
    words = [shlex.quote(str(pair)) for pair in (*wave.pairs, *wave.added)]
    words += (f"--ref {shlex.quote(str(ref))}" for ref in wave.refs)
    return WaveText(summary, [_reason(join) for join in wave.joins[:limit]], " ".join(words))


def blockers(found: Iterable[Blocker]) -> Section:
    rows = [(each.name, each.kind, ", ".join(each.needs) or None, each.advice) for each in found]
    return Section("Blockers", ("Name", "Kind", "Tied to", "To do"), rows, otherwise="none")


def size_facts(size: Size) -> dict[str, str]:
    facts = {
        "To move": format_bytes(size.total_bytes),
        "Daily change": f"about {format_bytes(size.daily_change_bytes)}",
        "First copy": format_dollars(size.first_copy_dollars),
        "A night": format_dollars(size.nightly_dollars),
    }
    if size.quietest_hour is not None:
        facts["Quietest hour"] = f"{size.quietest_hour:02}:00 UTC"
    return facts


def missing_refs(impact: Impact) -> Section:
    return Section(
        "Datasets that its definitions name, with no mapping",
        ("Dataset", "Mapping is", "Named by"),
        [
            (ref.mapping.source, _NEEDS[ref.is_required], _names(ref.named_by, 3))
            for ref in impact.missing_refs
        ],
    )


def details(impact: Impact, limit: int | None) -> Iterator[Section]:
    """Yield the sections that `--verbose` adds. `limit` is the most names in a cell."""
    usage = impact.usage
    yield Section(
        "Who reads and writes",
        ("User", "Reads", "Writes", "Last access", "Billed to"),
        [
            (u.user, u.reads, u.writes, format_minute(u.last), _names(u.projects - {""}, None))
            for u in usage.users
        ],
    )
    used = [table for table in usage.tables if table.access.last_access]
    yield replace(terminal.usage_section(used, columns=False), title="What they use")
    yield Section(
        "Jobs that carry data in or out",
        ("From", "To", "Jobs", "Users"),
        [(e.source, e.target, e.jobs, _names(e.users, limit)) for e in impact.crossings],
    )
    yield Section(
        "Outside views and routines that depend on it",
        ("Name", "Kind", "Needs"),
        [(each.name, each.kind, _names(each.needs, limit)) for each in impact.dependants],
        otherwise="none found",
    )
    yield _exposures(impact, limit)
    yield Section(
        f"No reads seen ({format_bytes(sum(t.size_bytes or 0 for t in impact.unread))} in all)",
        ("Name", "Kind", "Size", "Last write"),
        [(*terminal.table_cells(t), format_minute(t.access.writes.last)) for t in impact.unread],
    )


def _exposures(impact: Impact, limit: int | None) -> Section:
    return Section(
        "dbt exposures that depend on it",
        ("Name", "Type", "Owner", "Needs"),
        [
            (each.exposure.name, each.exposure.type, each.exposure.owner, _names(each.needs, limit))
            for each in impact.exposures
        ],
    )


def _system_lines(found: Sequence[System], *, verbose: bool) -> Iterator[str]:
    if verbose:
        return systems(found).lines()
    # Show one of every kind before a second of any.
    seen: Counter[str] = Counter()
    ranks = []
    for index, system in enumerate(found):
        seen[system.kind] += 1
        ranks.append((seen[system.kind], index))
    chosen = sorted(index for _, index in sorted(ranks)[:_MOST_SYSTEMS])
    order = [*chosen, *sorted({*range(len(found))} - {*chosen})]
    section = systems((found[index] for index in order), 1)
    rows = [[c and shortened(str(c), _MOST_CHARACTERS) for c in row] for row in section.rows]
    return replace(section, rows=rows).lines(_MOST_SYSTEMS)


def _wave_lines(waves: Sequence[Wave], *, verbose: bool) -> Iterator[str]:
    yield from ("", "Waves")
    shown = waves if verbose else waves[:_MOST_WAVES]
    for number, wave in enumerate(shown, 1):
        text = wave_text(wave, None if verbose else 1)
        yield one_line(f"  Wave {number}: {text.summary}")
        yield from (one_line(f"    {reason}") for reason in text.reasons)
        yield one_line(f"    bqsync sync {text.arguments}")
    if more := len(waves) - len(shown):
        yield f"  and {more:,} more"


def _missing_ref_lines(impact: Impact, *, verbose: bool) -> Iterator[str]:
    if refs := impact.missing_refs:
        if verbose:
            yield from missing_refs(impact).lines()
            yield "  To point them at copies, check these names and add:"
        else:
            yield from ("", "Its definitions name other datasets. If those have copies, add:")
        yield one_line("    " + " ".join(f"--ref {shlex.quote(str(r.mapping))}" for r in refs))


def _reason(join: Join) -> str:
    users = [_tables(join.definitions, 2), counted(join.jobs, "job") if join.jobs else None]
    return f"{_names(join.datasets, None)} are joined by {' and '.join(filter(None, users))}"


def _tables(names: Collection[ObjectName], limit: int | None) -> str | None:
    return _names({f"{name.dataset}.{name.name}" for name in names}, limit) or None


def _names(names: Collection[object], limit: int | None) -> str:
    return listed(sorted(map(str, names)), limit or len(names))
