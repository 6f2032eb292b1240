"""A diff for programs: its JSON document, and its rows as JSON Lines or CSV."""

import csv
import json
from dataclasses import asdict
from typing import TextIO

from bqsync.model.diff import Diff, RowDiff, TableDiff
from bqsync.model.proof import Verdict
from bqsync.model.schema import Json
from bqsync.model.times import time_text
from bqsync.report.fields import cost_fields, envelope, iso_time
from bqsync.report.text import spreadsheet_text

_SIDES = ("source", "destination")
_OWN_COLUMNS = ("_table", "_change", "_side", "_count", "_columns")


def diff_document(diff: Diff) -> Json:
    return {
        **envelope("diff", ok=diff.verdict is Verdict.EQUAL),
        "verdict": diff.verdict.value,
        "started": time_text(diff.started),
        "ended": time_text(diff.ended),
        "as_of": iso_time(diff.as_of),
        "counts": asdict(diff.counts),
        "limit": diff.limit,
        "cost": cost_fields(diff.cost),
        "warnings": list(diff.warnings),
        "tables": [_table(table) for table in diff.tables],
    }


def write_json_lines(diff: Diff, file: TextIO) -> None:
    """Write one line for each difference."""
    for table in diff.tables:
        file.writelines(
            json.dumps({"table": str(table.source), **_row(row)}) + "\n" for row in table.rows
        )


def write_csv(diff: Diff, file: TextIO) -> None:
    """Write one line for each side of a difference, under the columns of all tables."""
    tables = [table for table in diff.tables if table.rows] or diff.tables
    names = list(dict.fromkeys(name for table in tables for name in table.columns))
    writer = csv.writer(file)
    writer.writerow(map(_cell, (*_OWN_COLUMNS, *names)))
    for table in tables:
        for row in table.rows:
            for side, values in zip(_SIDES, (row.source, row.destination), strict=True):
                if values is not None:
                    own = str(table.source), row.change, side, row.count, ",".join(row.columns)
                    writer.writerow(map(_cell, (*own, *map(values.get, names))))


def _cell(value: object) -> str:
    if isinstance(value, str):
        return spreadsheet_text(value)
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def _table(table: TableDiff) -> Json:
    return {
        "source": str(table.source),
        "destination": str(table.destination),
        "verdict": table.verdict.value,
        "problem": table.problem,
        "differences": list(table.differences),
        "warnings": list(table.warnings),
        "key": list(table.key),
        "hidden": list(table.hidden),
        "compared": dict(zip(_SIDES, table.compared, strict=True)),
        "duplicate_keys": dict(zip(_SIDES, table.duplicate_keys, strict=True)),
        "counts": asdict(table.counts),
        "changed_columns": dict(table.changed_columns),
        "examined": table.examined,
        "rows": [_row(row) for row in table.rows],
    }


def _row(row: RowDiff) -> Json:
    return {
        "change": row.change.value,
        "count": row.count,
        "columns": list(row.columns),
        "source": row.source,
        "destination": row.destination,
    }
