"""The result of `bqsync scan`, for a terminal and as JSON."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import groupby

from bqsync.model.partitioning import Shard
from bqsync.model.plan import Cost
from bqsync.model.scan import UNKNOWN, ColumnFinding, ScanResult, WrittenRules
from bqsync.model.schema import Json
from bqsync.model.words import counted
from bqsync.report.fields import envelope
from bqsync.report.text import format_bytes, format_dollars, one_line

_CAVEAT = "A scan can miss things: it reads a sample, and knows some formats. Review what it keeps."


def estimate_line(cost: Cost) -> str:
    return (
        f"Sampling takes {counted(cost.jobs, 'job')} and bills about "
        f"{format_bytes(cost.bytes_billed)} ({format_dollars(cost.dollars)}), besides job history."
    )


def scan_document(scan: ScanResult, written: WrittenRules | None, *, ok: bool) -> Json:
    return {
        **envelope("scan", ok=ok),
        "columns": [
            {
                "table": str(found.table),
                "column": found.column,
                "kind": found.kind,
                "embedded": found.embedded,
                "share": found.share,
                "sampled": found.sampled,
                "evidence": found.evidence,
                "unread": found.unread,
            }
            for found in scan.columns
        ],
        "estimated_bytes_billed": scan.estimate.bytes_billed,
        "bytes_billed": scan.cost.bytes_billed,
        "failures": scan.failures,
        "warnings": scan.warnings,
        "written": written and asdict(written),
        "caveat": _CAVEAT,
    }


def scan_lines(scan: ScanResult, written: WrittenRules | None) -> Iterator[str]:
    yield from map(_printable, _lines(scan, written))


def _printable(line: str) -> str:
    return "  " * line.startswith(" ") + one_line(line.lstrip())


def _lines(scan: ScanResult, written: WrittenRules | None) -> Iterator[str]:
    for table, group in groupby((each for each in scan.columns if each.kind), _series):
        yield table
        for found in {(each.column, each.kind): each for each in group}.values():
            kind = f"text with {found.kind}" if found.embedded else found.kind
            yield f" {found.column}: {kind} ({'; '.join(found.evidence)})"
    yield from (f"failed: {failure}" for failure in scan.failures)
    warnings = (*scan.warnings, *(written.warnings if written else ()))
    yield from (f"warning: {warning}" for warning in warnings)
    personal = sum(found.is_personal for found in scan.columns)
    unknown = sum(found.kind == UNKNOWN for found in scan.columns)
    yield f"Of {counted(len(scan.columns), 'column')}: {personal:,} personal, {unknown:,} unknown."
    if written:
        yield f"{written.file}: added {written.masked:,} to mask and {written.kept:,} to keep."
        if written.undecided:
            yield "A run with masks refuses these until you keep them or exclude their tables:"
            yield from (f" {each}" for each in written.undecided)
    yield _CAVEAT


def _series(found: ColumnFinding) -> str:
    shard = Shard.of(found.table.name)
    return f"{found.table.parent}.{shard.prefix}*" if shard else str(found.table)
