"""The JSON that `--json` prints. Every key is public, so each is written out here by name."""

from collections.abc import Iterable

from bqsync.insights.history.jobs import Coverage
from bqsync.insights.impact import Impact
from bqsync.insights.impact.waves import Wave
from bqsync.insights.lineage import Edge, Lineage
from bqsync.insights.profile.measures import ColumnProfile
from bqsync.insights.profile.profiler import Profile
from bqsync.insights.queries import QueryPreview
from bqsync.insights.usage import AccessCounts, QueryUsage, TableUsage, Usage
from bqsync.model.schema import Json
from bqsync.report.fields import envelope, finite, iso_time, pair_fields


def lineage_document(lineage: Lineage) -> Json:
    return {
        **envelope("lineage", ok=not lineage.coverage.has_failed),
        "objects": [
            {"name": str(name), "kind": kind.value, "group": str(lineage.groups[name])}
            for name, kind in lineage.kinds.items()
        ],
        "edges": [_edge(edge) for edge in lineage.edges],
        "queries": [
            {"fingerprint": key, "last_run": iso_time(query.last_run), "sql": query.sql}
            for key, query in sorted(lineage.queries.items())
        ],
        "coverage": _coverage(lineage.coverage),
    }


def usage_document(usage: Usage) -> Json:
    return {
        **envelope("usage", ok=not usage.coverage.has_failed),
        **_usage(usage),
        "coverage": _coverage(usage.coverage),
    }


def impact_document(impact: Impact, *, ok: bool) -> Json:
    return {
        **envelope("impact", ok=ok),
        "pairs": pair_fields(impact.pairs),
        "in_use": impact.is_in_use,
        "unseen_projects": impact.unseen_projects,
        "blind_spots": impact.blind_spots,
        "unseen": [
            {"kind": each.kind.value, "description": each.description, "accepted": each.is_accepted}
            for each in impact.unseen
        ],
        "can_retire": impact.can_retire,
        "without_copy": _uncopied(impact, is_excluded=False),
        "excluded": _uncopied(impact, is_excluded=True),
        **_move(impact),
        **_usage(impact.usage),
        "crossings": [_edge(edge) for edge in impact.crossings],
        "dependants": [
            {"name": str(each.name), "kind": each.kind.value, "needs": _names(each.needs)}
            for each in impact.dependants
        ],
        "exposures": [
            {
                "name": each.exposure.name,
                "type": each.exposure.type,
                "owner": each.exposure.owner,
                "url": each.exposure.url,
                "needs": _names(each.needs),
            }
            for each in impact.exposures
        ],
        "missing_refs": [
            {
                "ref": str(each.mapping),
                "required": each.is_required,
                "named_by": _names(each.named_by),
            }
            for each in impact.missing_refs
        ],
        "no_reads_seen": [
            {"name": str(table.name), "size_bytes": table.size_bytes} for table in impact.unread
        ],
        "coverage": _coverage(impact.coverage),
    }


def profile_document(profile: Profile) -> Json:
    return {
        **envelope("profile", ok=not profile.failures),
        "tables": [
            {
                "name": str(table.name),
                "partitions": table.partitions,
                "rows": table.rows,
                "columns": [_column_profile(column) for column in table.columns],
            }
            for table in profile.tables
        ],
        "approximate": profile.is_approximate,
        "estimated_bytes_billed": profile.estimated_bytes_billed,
        "skipped": profile.skipped,
        "failures": profile.failures,
    }


def preview_document(command: str, preview: QueryPreview) -> Json:
    return {
        **envelope(command, ok=not preview.failures),
        "statements": [
            {
                "project": each.project,
                "location": each.location,
                "text": each.text,
                "parameters": {name: str(value) for name, value in each.parameters.items()},
            }
            for each in preview.statements
        ],
        "failures": preview.failures,
    }


def _uncopied(impact: Impact, *, is_excluded: bool) -> list[Json] | None:
    if impact.uncopied is None:
        return None
    return [
        {"name": str(each.name), "kind": each.kind.value, "reason": each.reason}
        for each in impact.uncopied
        if each.is_excluded == is_excluded
    ]


def _move(impact: Impact) -> Json:
    size = impact.size
    return {
        "systems": [
            {
                "kind": each.kind,
                "name": each.name or None,
                "project": each.project or None,
                "jobs": each.jobs,
                "last_run": iso_time(each.last_run),
                "users": sorted(each.users),
                "reads": _names(each.reads),
                "writes": _names(each.writes),
                "views": _names(each.views),
            }
            for each in impact.systems
        ],
        "waves": [_wave(wave) for wave in impact.waves],
        "blockers": [
            {"name": str(b.name), "kind": b.kind.value, "needs": b.needs, "advice": b.advice}
            for b in impact.blockers
        ],
        "size": {
            "bytes": size.total_bytes,
            "daily_change_bytes": size.daily_change_bytes,
            "first_copy_dollars": size.first_copy_dollars,
            "nightly_dollars": size.nightly_dollars,
            "jobs_by_hour": size.jobs_by_hour,
            "quietest_hour": size.quietest_hour,
        },
    }


def _wave(wave: Wave) -> Json:
    return {
        "pairs": [str(pair) for pair in wave.pairs],
        "added": [str(pair) for pair in wave.added],
        "refs": [str(pair) for pair in wave.refs],
        "size_bytes": wave.size_bytes,
        "joins": [
            {"datasets": _names(j.datasets), "definitions": _names(j.definitions), "jobs": j.jobs}
            for j in wave.joins
        ],
    }


def _coverage(coverage: Coverage) -> Json:
    return {
        "source": coverage.source,
        "projects": coverage.projects,
        "organization": coverage.organization,
        "regions": coverage.regions,
        "since": iso_time(coverage.since),
        "until": iso_time(coverage.until),
        "user_filters": coverage.user_filters,
        "complete": coverage.is_complete,
        "jobs": coverage.jobs,
        "failed_jobs": coverage.failed_jobs,
        "queries": coverage.queries,
        "unparsed_queries": coverage.unparsed_queries,
        "unparsed_share": coverage.unparsed_share,
        "partly_parsed_queries": coverage.partly_parsed_queries,
        "truncated_queries": coverage.truncated_queries,
        "older_format_entries": coverage.older_format_entries,
        "definitions": coverage.definitions,
        "unparsed_definitions": coverage.unparsed_definitions,
        "partly_parsed_definitions": coverage.partly_parsed_definitions,
        "denied": coverage.refusals,
        "warnings": [*coverage.gaps, *coverage.warnings],
    }


def _edge(edge: Edge) -> Json:
    return {
        "source": str(edge.source),
        "target": str(edge.target),
        "origins": sorted(edge.origins),
        "procedures": _names(edge.procedures),
        "queries": sorted(edge.queries),
        "jobs": edge.jobs,
        "users": sorted(edge.users),
        "last_seen": iso_time(edge.last_seen),
        "columns": [
            {"source": source, "target": target} for source, target in sorted(edge.columns)
        ],
    }


def _usage(usage: Usage) -> Json:
    return {
        "tables": [
            _table(table) | (_table_days(table) if usage.by_day else {}) for table in usage.tables
        ],
        "users": [
            {
                "user": each.user,
                "reads": each.reads,
                "writes": each.writes,
                "projects": sorted(filter(None, each.projects)),
                "last_access": iso_time(each.last),
            }
            for each in usage.users
        ],
        "queries": [
            {
                "fingerprint": query.fingerprint,
                "runs": query.runs.jobs,
                "users": query.runs.users,
                "last_run": iso_time(query.runs.last),
                "bytes_billed": query.bytes_billed,
                "tables": _names(query.tables),
                "sql": query.sql,
                **(_query_days(query) if usage.by_day else {}),
            }
            for query in usage.queries
        ],
    }


def _table(table: TableUsage) -> Json:
    return {
        "name": str(table.name),
        "kind": table.kind.value,
        "exists": table.exists,
        "shards": table.shards,
        "size_bytes": table.size_bytes,
        **_access(table.access),
        "jobs_by_user": dict(table.jobs_by_user.most_common()),
        "columns": [{"name": name, **_access(access)} for name, access in table.columns.items()],
    }


def _table_days(table: TableUsage) -> Json:
    return {"days": [{"day": str(day), **_access(table.days[day])} for day in sorted(table.days)]}


def _query_days(query: QueryUsage) -> Json:
    return {"days": [{"day": str(day), "runs": runs} for day, runs in sorted(query.days.items())]}


def _access(access: AccessCounts) -> Json:
    return {
        "direct_reads": access.direct.jobs,
        "indirect_reads": access.indirect.jobs,
        "writes": access.writes.jobs,
        "readers": access.readers,
        "writers": access.writes.users,
        "last_read": iso_time(access.last_read),
        "last_write": iso_time(access.writes.last),
    }


def _column_profile(column: ColumnProfile) -> Json:
    return {
        "name": column.name,
        "type": column.type,
        "tagged": column.is_tagged,
        "nulls": column.null_count,
        "distinct": column.distinct_count,
        "minimum": column.minimum,
        "maximum": column.maximum,
        "mean": finite(column.mean),
        "deviation": finite(column.deviation),
        "quantiles": [{"percent": at, "value": value} for at, value in column.quantiles],
        "most_frequent": [{"value": value, "count": n} for value, n in column.most_frequent],
    }


def _names(names: Iterable[object]) -> list[str]:
    return sorted(map(str, names))
