"""The `tabledata` methods: reading stored rows, and streaming rows into the buffer."""

from __future__ import annotations

import json
from typing import Any

from bqsync.sandbox.bigquery.resources import DATASET, named_by
from bqsync.sandbox.cloud import Cloud
from bqsync.sandbox.errors import ApiError, invalid
from bqsync.sandbox.formats import json_lines
from bqsync.sandbox.formats.conversion import each
from bqsync.sandbox.formats.wire import page_of_rows
from bqsync.sandbox.jobs.defaults import with_defaults
from bqsync.sandbox.warehouse import Rows, StoredTable
from bqsync.sandbox.web.messages import HttpRequest, Json, required, unsupported
from bqsync.sandbox.web.routing import Routes

route = Routes[Cloud](f"{DATASET}/tables/<name>")


@route("GET /data", "tabledata.list", "bigquery.tables.getData")
def list_rows(cloud: Cloud, request: HttpRequest) -> Json:
    table_id, partition = named_by(request).split_decorator()
    rows = cloud.jobs.results.get(table_id)
    if rows is None:
        table = cloud.warehouse.table(table_id)
        if table.type not in ("TABLE", "SNAPSHOT"):
            raise invalid(f"Cannot list a table of type {table.type}.")
        table.check_not_fine_grained("list the rows of")
        rows = cloud.engine.read_as(table, cloud.settings.caller_email, partition).rows
        assert rows is not None
    selection = request.params.get("selectedFields")
    fields = _selected(rows.fields, selection.lower().split(",")) if selection else None
    return {"kind": "bigquery#tableDataList", **page_of_rows(rows, request.params, fields)}


def _selected(fields: list[Json], paths: list[str]) -> list[Json]:
    """The selected columns, always in the table's order."""
    names = {field["name"].lower() for field in fields}
    if unknown := [path for path in paths if path.partition(".")[0] not in names]:
        raise invalid(f"Field {unknown[0]} not found in table")
    chosen = []
    for field in fields:
        name = field["name"].lower()
        if name in paths:
            chosen.append(field)
        elif below := [path.partition(".")[2] for path in paths if path.startswith(f"{name}.")]:
            chosen.append(field | {"fields": _selected(field.get("fields", []), below)})
    return chosen


@route("POST /insertAll", "tabledata.insertAll", "bigquery.tables.updateData")
def insert_all(cloud: Cloud, request: HttpRequest) -> Json:
    body, table_id = request.body, named_by(request)
    if "$" in table_id.name or body.get("templateSuffix"):
        raise unsupported("streaming into a partition decorator or a template table")
    table = cloud.warehouse.table(table_id)
    if table.type != "TABLE" or not table.fields:
        raise invalid(f"Cannot stream into {table_id}: it is not a table with a schema")
    accepted, errors = {}, {}
    for index, row in enumerate(required(body, "rows")):
        try:
            accepted[index] = _streamed(cloud, table, row.get("json") or {}, body)
        except ApiError as error:
            errors[index] = {"reason": "invalid", "message": error.message}
    if errors and not body.get("skipInvalidRows"):
        errors |= {index: {"reason": "stopped", "message": ""} for index in accepted}
    else:
        table.stream(Rows.concat(table.fields, accepted.values()))
    failures = [{"index": index, "errors": [errors[index]]} for index in sorted(errors)]
    reply = {"kind": "bigquery#tableDataInsertAllResponse"}
    return reply | ({"insertErrors": failures} if failures else {})


def _streamed(cloud: Cloud, table: StoredTable, document: Json, settings: Json) -> Rows:
    try:
        document = _with_json_parsed(table.fields, document)
    except (ValueError, TypeError) as error:
        raise invalid(f"Invalid JSON or record value: {error}") from error
    lenient = bool(settings.get("ignoreUnknownValues"))
    records = json_lines.read([document], table.fields, ignore_unknown=lenient)
    return Rows.from_dicts(table.fields, with_defaults(cloud, table.fields, records))


def _with_json_parsed(fields: list[Json], document: Json) -> Json:
    """Parse the JSON columns of a streamed row, which arrive as text (in files they do not)."""
    parsed = dict(document)
    for field in fields:
        if field["type"] in ("JSON", "RECORD") and parsed.get(field["name"]) is not None:

            def parse(value: Any, field: Json = field) -> Any:
                nested = field.get("fields")
                return _with_json_parsed(nested, value) if nested else json.loads(value)

            parsed[field["name"]] = (each(field, parse) or parse)(parsed[field["name"]])
    return parsed
