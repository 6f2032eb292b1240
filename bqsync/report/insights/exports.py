"""Output for other programs: usage as CSV, and lineage as OpenLineage events."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from hashlib import sha256
from uuid import UUID

from bqsync.insights.lineage import Edge, Lineage
from bqsync.insights.tracing.values import EVERY_COLUMN
from bqsync.insights.usage import AccessCounts, Usage
from bqsync.model.names import ObjectName
from bqsync.model.schema import Json
from bqsync.report.fields import iso_time
from bqsync.report.text import spreadsheet_text
from bqsync.version import __version__

_COLUMNS = (
    *("level", "table", "column", "kind", "size_bytes", "direct_reads", "indirect_reads"),
    *("writes", "users", "last_access", "fingerprint", "runs", "bytes_billed", "sql"),
)
_SPEC = "https://openlineage.io/spec"
_RUN_EVENT = f"{_SPEC}/2-0-2/OpenLineage.json#/$defs/RunEvent"
_COLUMN_FACET = (
    f"{_SPEC}/facets/1-2-0/ColumnLineageDatasetFacet.json#/$defs/ColumnLineageDatasetFacet"
)
_SQL_FACET = f"{_SPEC}/facets/1-1-0/SQLJobFacet.json#/$defs/SQLJobFacet"
_PRODUCER = f"pkg:pypi/bqsync@{__version__}"
_NAMESPACE = "bigquery"


def usage_csv(usage: Usage) -> str:
    """Return CSV with a row for each table, column and query, and for their days if counted."""
    text = io.StringIO()
    columns = (*_COLUMNS, "day") if usage.by_day else _COLUMNS
    # Quoting every cell keeps it whole where the separator is set to a semicolon or a tab.
    writer = csv.DictWriter(text, columns, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writeheader()
    for row in _rows(usage):
        writer.writerow({k: spreadsheet_text(str(v)) for k, v in row.items() if v is not None})
    return text.getvalue()


def _rows(usage: Usage) -> Iterator[dict[str, object]]:
    for table in usage.tables:
        about = {"table": table.name, "kind": table.kind.value, "size_bytes": table.size_bytes}
        yield {"level": "table", **about, **_access(table.access)}
        for name, access in table.columns.items():
            yield {"level": "column", "table": table.name, "column": name, **_access(access)}
        for day in sorted(table.days):
            yield {
                "level": "table_day",
                "table": table.name,
                "day": day,
                **_access(table.days[day]),
            }
    for query in usage.queries:
        yield {
            "level": "query",
            "table": " ".join(map(str, query.tables)),
            "users": " ".join(query.runs.users),
            "last_access": iso_time(query.runs.last),
            "fingerprint": query.fingerprint,
            "runs": query.runs.jobs,
            "bytes_billed": query.bytes_billed,
            "sql": query.sql,
        }
        for day, runs in sorted(query.days.items()):
            yield {"level": "query_day", "fingerprint": query.fingerprint, "day": day, "runs": runs}


def _access(access: AccessCounts) -> dict[str, object]:
    return {
        "direct_reads": access.direct.jobs,
        "indirect_reads": access.indirect.jobs,
        "writes": access.writes.jobs,
        "users": " ".join(access.users),
        "last_access": iso_time(access.last_access),
    }


def open_lineage_events(lineage: Lineage) -> Iterator[Json]:
    """Yield a run event for each object that is written or defined.

    An object that no job wrote, such as a view, is dated at the end of the window.
    """
    until = lineage.coverage.until
    by_target: defaultdict[ObjectName, list[Edge]] = defaultdict(list)
    for edge in lineage.edges:
        by_target[edge.target].append(edge)
    for target, edges in sorted(by_target.items()):
        time = iso_time(max((e.last_seen for e in edges if e.last_seen), default=until))
        # The same history gives the same id, so sending it twice adds no second run.
        run = UUID(bytes=sha256(f"{target} {time}".encode()).digest()[:16], version=5)
        yield {
            "eventType": "COMPLETE",
            "eventTime": time,
            "producer": _PRODUCER,
            "schemaURL": _RUN_EVENT,
            "run": {"runId": str(run)},
            "job": {
                "namespace": "bqsync",
                "name": str(target),
                "facets": _job_facets(lineage, edges),
            },
            "inputs": [_dataset(edge.source) for edge in edges],
            "outputs": [{**_dataset(target), "facets": _facets(edges)}],
        }


def _dataset(name: ObjectName) -> Json:
    return {"namespace": _NAMESPACE, "name": str(name)}


def _job_facets(lineage: Lineage, edges: Sequence[Edge]) -> Json:
    """The facet holds one text, so several queries make a script, in the order that they ran."""
    queries = [lineage.queries[key] for key in sorted({k for edge in edges for k in edge.queries})]
    queries.sort(key=lambda query: query.last_run or lineage.coverage.until)
    # A query may end in a comment, so the semicolon gets a line of its own.
    script = "\n;\n".join(query.sql.strip().removesuffix(";") for query in queries)
    facet = {"_producer": _PRODUCER, "_schemaURL": _SQL_FACET, "query": script}
    return {"sql": facet} if queries else {}


def _facets(edges: Sequence[Edge]) -> Json:
    fields: Json = {}
    for edge in edges:
        for source, target in sorted(edge.columns):
            if EVERY_COLUMN not in (source, target):
                inputs = fields.setdefault(target, {"inputFields": []})["inputFields"]
                inputs.append({**_dataset(edge.source), "field": source})
    facet = {"_producer": _PRODUCER, "_schemaURL": _COLUMN_FACET, "fields": fields}
    return {"columnLineage": facet} if fields else {}
