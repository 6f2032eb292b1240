"""A dbt `sources.yml` that describes the destination as a sync would leave it."""

import re
from collections import Counter
from collections.abc import Sequence

import yaml

from bqsync.errors import PreflightError
from bqsync.model.objects import Dataset, Kind, Object, Sides
from bqsync.model.schema import Json, Path, walk

_QUERYABLE = (Kind.TABLE, Kind.VIEW, Kind.MATERIALIZED_VIEW, Kind.EXTERNAL, Kind.SNAPSHOT)
_SQL_TYPES = {"INTEGER": "INT64", "FLOAT": "FLOAT64", "BOOLEAN": "BOOL", "RECORD": "STRUCT"}
_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def sources_document(sides: Sequence[Sides]) -> Json:
    """Raises PreflightError if anything was unreadable: a partial file would look complete."""
    read: list[Dataset | Object] = [pair.source for pair in sides]
    read += [table for pair in sides for table in pair.source.objects]
    unreadable = [f"{each.name} could not be read: {each.problem}" for each in read if each.problem]
    if unreadable:
        raise PreflightError(*unreadable)
    uses = Counter(pair.destination.name.dataset for pair in sides)
    sources = [_source(pair, uses[pair.destination.name.dataset] == 1) for pair in sides]
    return {"version": 2, "sources": sources}


def sources_yaml(document: Json) -> str:
    return "# Written by bqsync dbt-sources.\n" + yaml.safe_dump(
        document, sort_keys=False, allow_unicode=True, width=100
    )


def _source(pair: Sides, is_name_unique: bool) -> Json:
    name = pair.destination.name
    tables = [table for table in pair.source.objects if table.kind in _QUERYABLE]
    return {
        "name": name.dataset if is_name_unique else re.sub(r"\W", "_", str(name)),
        "database": name.project,
        "schema": name.dataset,
        **_description(pair.source.resource or {}),
        "tables": [_table(table) for table in sorted(tables, key=lambda table: table.name)],
    }


def _table(table: Object) -> Json:
    return {
        "name": table.name.name,
        **_description(table.resource),
        "columns": [_column(path, field) for path, field in walk(table.fields)],
    }


def _column(path: Path, field: Json) -> Json:
    data_type = _SQL_TYPES.get(field["type"]) or str(field["type"])
    if element := field.get("rangeElementType"):
        data_type += f"<{element['type']}>"
    return {
        "name": ".".join(path),
        "data_type": f"ARRAY<{data_type}>" if field["mode"] == "REPEATED" else data_type,
        **({"quote": True} if len(path) == 1 and not _PLAIN_NAME.fullmatch(path[0]) else {}),
        **_description(field),
    }


def _description(resource: Json) -> Json:
    """dbt runs descriptions as Jinja, so a brace that would open a tag is written as a value."""
    text = re.sub(r"\{(?=[{%#])", "{{ '{' }}", resource.get("description") or "")
    return {"description": text} if text else {}
