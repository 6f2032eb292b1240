"""The insights as lines of plain text, which are never wrapped, so they can be piped or pasted."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from bqsync.config.history import Unseen
from bqsync.insights.history.jobs import Coverage
from bqsync.insights.profile.measures import ColumnProfile
from bqsync.insights.profile.profiler import Profile
from bqsync.insights.queries import QueryPreview
from bqsync.insights.usage import AccessCounts, QueryUsage, TableUsage, Usage
from bqsync.model.words import counted, listed
from bqsync.report.grids import Section, grid
from bqsync.report.text import format_bytes, format_minute, lines, one_line, shortened

_SOURCES = {
    "jobs": "INFORMATION_SCHEMA.JOBS",
    "logging": "Cloud Logging",
    "audit-tables": "exported audit tables",
}
_BRIEF_LINES = 2
_ACCESS = ("Reads", "Via views", "Writes", "Last access", "Users")


def usage_lines(usage: Usage, *, columns: bool) -> Iterator[str]:
    tables = usage_section(usage.tables, columns=columns)
    yield from grid(tables.headings, tables.rows)
    yield from Section(
        "By day",
        ("Name", "Day", *_ACCESS),
        [
            (table.name, day, *_access(table.days[day], table.days[day].users))
            for table in usage.tables
            for day in sorted(table.days)
        ],
    ).lines()
    yield from query_lines(usage.queries)
    yield from Section(
        "Queries by day",
        ("Query", "Day", "Runs"),
        [
            (query.fingerprint, *day)
            for query in usage.queries
            for day in sorted(query.days.items())
        ],
    ).lines()


def profile_lines(profile: Profile) -> Iterator[str]:
    distinct = "Distinct (about)" if profile.is_approximate else "Distinct"
    headings = ("Column", "Type", "Nulls", distinct, "Minimum", "Maximum", "Mean", "Deviation")
    for table in profile.tables:
        part = f", partition {', '.join(table.partitions)}" if table.partitions else ""
        yield one_line(f"{table.name}{part}: {counted(table.rows, 'row')}")
        yield from (f"  {line}" for line in grid(headings, map(_figures, table.columns)))
        yield from _distributions(table.columns)
        yield ""
    size = format_bytes(profile.estimated_bytes_billed)
    yield f"Profiled {counted(len(profile.tables), 'table')}, for about {size} billed."
    yield from (one_line(f"Skipped {each}") for each in profile.skipped)
    yield from (one_line(f"Failed: {each}") for each in profile.failures)


def coverage_lines(coverage: Coverage, *, brief: bool = False) -> Iterator[str]:
    """If `brief`, name only the first few definitions that were not parsed."""
    yield "Coverage"
    seen: Counter[str] = Counter()
    for label, text in coverage_facts(coverage):
        seen[label] += brief and label in ("Not parsed", "In part")
        if seen[label] <= _BRIEF_LINES:
            yield f"  {label:<12}{one_line(text)}"
    for label, count in seen.items():
        if count > _BRIEF_LINES:
            yield f"  {label:<12}{count - _BRIEF_LINES:,} more"


def coverage_facts(coverage: Coverage) -> list[tuple[str, str]]:
    share = f"{coverage.unparsed_share:.1%}"
    partly = coverage.partly_parsed_queries
    left_out = {
        "failed": coverage.failed_jobs,
        "in the older format": coverage.older_format_entries,
    }
    unseen = dict(coverage.unseen)
    has_log = coverage.is_exhaustive and Unseen.STORAGE_API not in unseen
    has_organization = coverage.is_exhaustive and Unseen.OTHER_PROJECTS not in unseen
    log = " and Cloud Logging" if has_log and coverage.source == "jobs" else ""
    rest = "and the rest of the organization"
    rest = rest if has_organization else "(jobs billed elsewhere may be unseen)"
    return [
        ("Source", _SOURCES[coverage.source] + log),
        ("Projects", f"{', '.join(coverage.projects)} {rest}"),
        ("Regions", ", ".join(coverage.regions or ["all"])),
        ("Window", f"{format_minute(coverage.since)} to {format_minute(coverage.until)} UTC"),
        *(("Users", each) for each in coverage.user_filters),
        ("Read", f"{counted(coverage.jobs, 'job')}, {counted(coverage.definitions, 'definition')}"),
        *(("Left out", f"{count:,} {why}") for why, count in left_out.items() if count),
        ("Not parsed", f"{share} of queries ({coverage.unparsed_queries:,})"),
        *([("In part", f"{partly:,} more parsed, but some columns not traced")] * bool(partly)),
        *([("Truncated", f"{coverage.truncated_queries:,}")] * bool(coverage.truncated_queries)),
        *(("Not parsed", name) for name in coverage.unparsed_definitions),
        *(("In part", name) for name in coverage.partly_parsed_definitions),
        *(("Not read", each) for each in coverage.refusals),
        *([] if coverage.refusals or unseen else [("Denied", "nothing")]),
        *(("Warning", each) for each in (*coverage.gaps, *coverage.warnings)),
    ]


def preview_lines(preview: QueryPreview) -> Iterator[str]:
    for each in preview.statements:
        if each.location is None:
            yield from (f"-- A Cloud Logging filter for {each.subject}", each.text, "")
            continue
        yield one_line(f"-- For {each.subject}; runs in {each.project}, at {each.location}")
        yield from (one_line(f"-- @{name} = {value}") for name, value in each.parameters.items())
        yield from (f"{each.text};", "")


def usage_section(tables: Iterable[TableUsage], *, columns: bool) -> Section:
    rows: list[Sequence[object]] = []
    for table in tables:
        busiest = [user for user, _ in table.jobs_by_user.most_common()]
        rows.append((*table_cells(table), *_access(table.access, busiest)))
        if columns:
            rows += (
                (f"  {name}", "", "", *_access(a, a.users)) for name, a in table.columns.items()
            )
    return Section("Usage", ("Name", "Kind", "Size", *_ACCESS), rows)


def table_cells(table: TableUsage) -> tuple[object, ...]:
    """Return a table's name, kind and size."""
    kind = counted(table.shards, "shard") if table.shards else table.kind
    size = None if table.size_bytes is None or kind == "view" else format_bytes(table.size_bytes)
    return table.name, kind if table.exists else "not found", size


def _access(access: AccessCounts, users: Sequence[str]) -> tuple[object, ...]:
    notes = [listed(users, 2)] if users else []
    note = "; ".join(notes if access.reads else [*notes, "no reads seen"])
    counts = (access.direct.jobs, access.indirect.jobs, access.writes.jobs)
    return (*counts, format_minute(access.last_access), note)


def query_lines(queries: Sequence[QueryUsage]) -> Iterator[str]:
    if queries:
        yield from ("", "Most run queries")
    for query in queries:
        runs, users = counted(query.runs.jobs, "run"), listed(query.runs.users, 2)
        billed, last = format_bytes(query.bytes_billed), format_minute(query.runs.last)
        yield one_line(f"  {query.fingerprint}  {runs} by {users}; {billed} billed; last {last}")
        yield from (f"      {line}".rstrip() for line in lines(query.sql.strip()))


def _distributions(columns: Sequence[ColumnProfile]) -> Iterator[str]:
    numbers = [column for column in columns if column.quantiles]
    yield from Section(
        "Quantiles (about)",
        ("Column", *(f"{at}%" for column in numbers[:1] for at, _ in column.quantiles)),
        [(column.name, *(value for _, value in column.quantiles)) for column in numbers],
    ).lines()
    yield from Section(
        "Most frequent values (about)",
        ("Column", "Value", "Rows"),
        [(c.name, shortened(value, 32), rows) for c in columns for value, rows in c.most_frequent],
    ).lines()


def _figures(column: ColumnProfile) -> tuple[object, ...]:
    if column.is_tagged:
        return (column.name, column.type, None, None, "(tagged)", "(tagged)", None, None)
    ends = (end and shortened(end, 32) for end in (column.minimum, column.maximum))
    counts = (column.null_count, column.distinct_count)
    return (column.name, column.type, *counts, *ends, column.mean, column.deviation)
