"""CREATE, ALTER and DROP for datasets, tables, views and row access policies."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from bqsync.errors import SqlError
from bqsync.model.actions import Ddl, Gap
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Grant, Kind, RowPolicy
from bqsync.model.partitioning import Partitioning
from bqsync.model.schema import Fields, Json, normal_fields, policy_tag, walk, without
from bqsync.sql.ddl import options
from bqsync.sql.ddl.options import OptionTable, option_values, properties, value_at
from bqsync.sql.ddl.parts import (
    column,
    column_gaps,
    column_options,
    default,
    end_line_comment,
    keyword,
    property_gaps,
    single_query,
)
from bqsync.sql.rewrite import rewrite_sql
from bqsync.sql.templates import identifier, render, string

NOUNS = {
    Kind.TABLE: "TABLE",
    Kind.VIEW: "VIEW",
    Kind.MATERIALIZED_VIEW: "MATERIALIZED VIEW",
    Kind.EXTERNAL: "EXTERNAL TABLE",
    Kind.SNAPSHOT: "SNAPSHOT TABLE",
    Kind.MODEL: "MODEL",
}
_IDENTITY = {"kind", "id", "type", "location", "tableReference", "datasetReference", "schema"}
_LAYOUT = {"timePartitioning", "rangePartitioning", "clustering"}

_OPTIONS = {
    Kind.TABLE: options.TABLE,
    Kind.VIEW: options.VIEW,
    Kind.MATERIALIZED_VIEW: options.MATERIALIZED_VIEW,
}
_UNSET = {"require_partition_filter": "FALSE", "labels": "[]", "tags": "[]"}
_ALTERABLE = ("name", "mode", "defaultValueExpression", *properties(options.COLUMN))
# Each column as it was, and as it is to be.
_ColumnPairs = Sequence[tuple[Json, Json]]


def create_schema(name: DatasetName, resource: Json) -> Ddl:
    statement = render(
        "ddl/create_schema",
        name=name,
        collation=resource.get("defaultCollation"),
        options=option_values(resource, options.SCHEMA),
    )
    covered = {*_IDENTITY, "defaultCollation", *properties(options.SCHEMA)}
    return [statement, *property_gaps(resource, covered)]


def alter_schema(name: DatasetName, changes: Json) -> Ddl:
    """Return the statements that set a dataset's options. A value of None removes one."""
    values = option_values(changes, options.SCHEMA)
    values |= {o: "NULL" for o, key, _ in options.SCHEMA if key in changes and o not in values}
    assignments = ", ".join(f"{option} = {value}" for option, value in values.items())
    clauses = [f"OPTIONS ({assignments})"] if values else []
    if "defaultCollation" in changes:
        clauses.append(f"DEFAULT COLLATE {string(changes['defaultCollation'] or '')}")
    return [f"ALTER SCHEMA {identifier(name)} SET {clause}" for clause in clauses]


def create_table(
    name: ObjectName,
    kind: Kind,
    resource: Json,
    *,
    repeatable: bool = False,
    more: Mapping[str, str] | None = None,
) -> Ddl:
    """Create a table or view. If `repeatable`, one that exists is replaced, unless it has rows.

    `more` holds further options of a table, as SQL values.
    """
    match kind:
        case Kind.TABLE:
            return _table(name, resource, repeatable, more or {})
        case Kind.VIEW:
            return _view(name, resource, repeatable)
        case Kind.MATERIALIZED_VIEW:
            return _materialized_view(name, resource, repeatable)
        case Kind.EXTERNAL:
            return _external_table(name, resource, repeatable)
        case _:
            raise SqlError(f"DDL cannot define this {kind}")


def drop_table(name: ObjectName, kind: Kind) -> Ddl:
    if kind not in NOUNS:
        raise SqlError("its type is unknown")
    return [render("ddl/drop", noun=NOUNS[kind], name=name)]


def create_row_policy(table: ObjectName, policy: RowPolicy, *, replace: bool) -> Ddl:
    statement = render(
        "ddl/create_row_policy",
        name=table,
        policy=policy.name,
        grantees=policy.grantees,
        predicate=qualified(policy.predicate, table),
        replace=replace,
    )
    return [statement]


def change_grants(
    name: ObjectName, kind: Kind, *, add: Sequence[Grant], remove: Sequence[Grant]
) -> Ddl:
    members: dict[tuple[str, str], list[str]] = {}
    for verb, grants in (("GRANT", add), ("REVOKE", remove)):
        for grant in grants:
            members.setdefault((verb, grant.role), []).append(grant.member)
    return [
        render("ddl/grant", verb=verb, role=role, noun=NOUNS[kind], name=name, members=each)
        for (verb, role), each in members.items()
    ]


def drop_row_policy(table: ObjectName, policy: str) -> Ddl:
    return [render("ddl/drop_row_policy", name=table, policy=policy)]


def qualified(sql: str, owner: ObjectName) -> str:
    """Name the project in each reference, since DDL may run in another project than `owner`'s."""
    project = owner.project
    rewrite = rewrite_sql(
        sql, {}, source_project=project, destination_project=project, qualify=True
    )
    return single_query(rewrite.sql)


def fields_of(resource: Json) -> list[Json]:
    return normal_fields(value_at(resource, "schema.fields") or ())


def _table(name: ObjectName, resource: Json, if_missing: bool, more: Mapping[str, str]) -> Ddl:
    fields = fields_of(resource)
    statement = render(
        "ddl/create_table",
        if_missing=if_missing,
        name=name,
        columns=[column(field) for field in fields],
        primary_key=value_at(resource, "tableConstraints.primaryKey.columns"),
        collation=resource.get("defaultCollation"),
        options={**option_values(resource, options.TABLE), **more},
        **_layout(resource),
    )
    covered = {
        *_IDENTITY,
        *_LAYOUT,
        "tableConstraints",
        "defaultCollation",
        *properties(options.TABLE),
    }
    return [statement, *column_gaps(fields), *property_gaps(resource, covered)]


def _view(name: ObjectName, resource: Json, replace: bool) -> Ddl:
    view, fields = resource["view"], fields_of(resource)
    # The API takes a view that does not name its dialect for a legacy one.
    if view.get("useLegacySql", True):
        raise SqlError("DDL cannot define a view in legacy SQL")
    # A view's stored schema may be stale, so it names the columns only where its author did.
    named = fields if view.get("useExplicitColumnNames") else []
    statement = render(
        "ddl/create_view",
        name=name,
        columns=[identifier(field["name"]) + column_options(field) for field in named],
        options=option_values(resource, options.VIEW),
        query=qualified(view["query"], name),
        replace=replace,
    )
    return [
        statement,
        *_set_column_options(name, Kind.VIEW, [({}, field) for field in fields if not named]),
        *_description_gaps(fields, depth=2),
        *property_gaps(view, {"query", "useExplicitColumnNames", "privacyPolicy"}, "the view"),
        *property_gaps(resource, {*_IDENTITY, *properties(options.VIEW)}),
    ]


def _materialized_view(name: ObjectName, resource: Json, if_missing: bool) -> Ddl:
    statement = render(
        "ddl/create_materialized_view",
        if_missing=if_missing,
        name=name,
        options=option_values(resource, options.MATERIALIZED_VIEW),
        query=qualified(resource["materializedView"]["query"], name),
        **_layout(resource),
    )
    covered = {*_IDENTITY, *_LAYOUT, *properties(options.MATERIALIZED_VIEW)}
    return [
        statement,
        *_description_gaps(fields_of(resource), depth=1),
        *property_gaps(resource, covered),
    ]


def _external_table(name: ObjectName, resource: Json, replace: bool) -> Ddl:
    data = resource["externalDataConfiguration"]
    fields = fields_of(resource) or fields_of(data)
    hive = data.get("hivePartitioningOptions")
    keys = (hive or {}).get("fields", ())
    statement = render(
        "ddl/create_external_table",
        name=name,
        columns=[column(field) for field in fields if field["name"] not in keys],
        hive=hive is not None,
        hive_columns=[column(field) for key in keys for field in fields if field["name"] == key],
        connection=data.get("connectionId"),
        options=option_values(data, options.EXTERNAL_DATA)
        | option_values(resource, options.EXTERNAL_TABLE),
        replace=replace,
    )
    return [
        statement,
        *column_gaps(fields),
        *property_gaps(
            data, {"schema", "autodetect", "connectionId", *properties(options.EXTERNAL_DATA)}
        ),
        *property_gaps(
            resource, {*_IDENTITY, "externalDataConfiguration", *properties(options.EXTERNAL_TABLE)}
        ),
    ]


def _description_gaps(fields: list[Json], *, depth: int) -> list[Gap]:
    return [
        Gap(f"describe column {'.'.join(path)}: {field['description']}")
        for path, field in walk(fields)
        if len(path) >= depth and "description" in field
    ]


def _layout(resource: Json) -> Json:
    partitioning = Partitioning.of(resource)
    return {
        "partitioning": _partition_expression(partitioning) if partitioning else None,
        "clustering": value_at(resource, "clustering.fields"),
    }


def _partition_expression(by: Partitioning) -> str:
    name = identifier(by.column) if by.column else "_PARTITIONTIME"
    if not by.by_time:
        return f"RANGE_BUCKET({name}, GENERATE_ARRAY({by.start}, {by.end}, {by.interval}))"
    kind, unit = keyword(by.column_type), keyword(by.unit)
    if unit == "DAY":
        return name if kind == "DATE" else f"DATE({name})"
    return f"{kind}_TRUNC({name}, {unit})"


def alter_table(
    name: ObjectName,
    kind: Kind,
    *,
    before: Json,
    after: Json,
    changed: Iterable[str],
    repeatable: bool = False,
) -> Ddl:
    """Bring the `changed` top-level properties from their values `before` to those `after`.

    If `repeatable`, each statement also runs on a table that already has its change.
    """
    changed = set(changed)
    # Neither holds rows, and DDL cannot alter a view's query or an external table.
    if kind not in _OPTIONS or (kind is Kind.VIEW and "view" in changed):
        return create_table(name, kind, after, repeatable=True)
    after = before | {key: after.get(key) for key in changed}
    found = set_options(name, kind, _changed_options(before, after, _OPTIONS[kind]))
    if "schema" in changed:
        found += _columns(name, kind, fields_of(before), fields_of(after), repeatable)
    if "defaultCollation" in changed:
        collation = after["defaultCollation"] or ""
        found.append(render("ddl/set_collation", name=name, collation=collation))
    if "tableConstraints" in changed:
        found += _constraints(name, before, after, repeatable)
    covered = {"schema", "defaultCollation", "tableConstraints", *properties(_OPTIONS[kind])}
    return found + [Gap(f"change {key}") for key in sorted(changed - covered)]


def add_foreign_keys(name: ObjectName, keys: Iterable[Json]) -> Ddl:
    added = [
        {
            # BigQuery calls a key without a name fk$1, which DDL cannot declare.
            "constraint": None if "$" in key.get("name", "") else key.get("name"),
            "columns": [pair["referencingColumn"] for pair in key["columnReferences"]],
            "parent": ObjectName.of(key["referencedTable"]),
            "parent_columns": [pair["referencedColumn"] for pair in key["columnReferences"]],
        }
        for key in keys
    ]
    statements = [render("ddl/add_foreign_key", name=name, keys=added)] if added else []
    return [*statements, Gap(f"drop any {'other ' if statements else ''}foreign keys")]


def set_foreign_keys(name: ObjectName, before: Json, keys: Sequence[Json]) -> Ddl:
    """Replace the foreign keys of the table `before`, or those that this SQL has already added."""
    every = [*(value_at(before, "tableConstraints.foreignKeys") or ()), *keys]
    names = [key["name"] for key in every if "name" in key]
    if any("$" in key.get("name", "$") for key in every):
        names += [f"fk${number}" for number in range(1, len(every) + 1)]
    drop = render("script/drop_foreign_keys", name=name, constraints=dict.fromkeys(names))
    added = (part for part in add_foreign_keys(name, keys) if isinstance(part, str))
    return [drop, *added] if every else []


def set_primary_key(name: ObjectName, resource: Json) -> Ddl:
    """Give a table the primary key of `resource`, or none, whichever it has now."""
    columns = _primary_key(resource)
    add = [render("ddl/add_primary_key", name=name, columns=columns)] if columns else []
    return [render("ddl/drop_primary_key", name=name), *add]


def set_options(name: ObjectName, kind: Kind, values: Mapping[str, str]) -> Ddl:
    """Set options to SQL values. DDL cannot alter an external table."""
    if not values or kind not in _OPTIONS:
        return []
    return [render("ddl/set_options", noun=NOUNS[kind], name=name, options=values)]


def _changed_options(before: Json, after: Json, table: OptionTable) -> dict[str, str]:
    old, new = option_values(before, table), option_values(after, table)
    changes = {key: value for key, value in new.items() if old.get(key) != value}
    return changes | {key: _UNSET.get(key, "NULL") for key in old if key not in new}


def _set_column_options(name: ObjectName, kind: Kind, pairs: _ColumnPairs) -> Iterator[str]:
    changes = {now["name"]: _changed_options(was, now, options.COLUMN) for was, now in pairs}
    if columns := {column: found for column, found in changes.items() if found}:
        yield render("ddl/set_column_options", noun=NOUNS[kind], name=name, columns=columns)


def _columns(
    name: ObjectName, kind: Kind, before: Fields, after: Fields, repeatable: bool
) -> Iterator[str | Gap]:
    """Alter the columns by one statement for each kind of change, since ALTERs are rate-limited."""
    old = {field["name"].lower(): field for field in before}
    if kind is Kind.MATERIALIZED_VIEW:
        yield Gap("change the descriptions of columns")
        return
    added = [field for field in after if field["name"].lower() not in old]
    if added and kind is Kind.TABLE:
        # BigQuery takes no default in ADD COLUMN, so it is set afterwards.
        bare = [without(field, "defaultValueExpression") for field in added]
        yield render(
            "ddl/add_columns",
            name=name,
            columns=[column(field) for field in bare],
            if_missing=repeatable,
        )
        yield from column_gaps(added)
        old |= {field["name"].lower(): field for field in bare}
    pairs = [(old.get(f["name"].lower()) or without(f, "description"), f) for f in after]
    yield from _set_column_options(name, kind, pairs)
    if kind is Kind.TABLE:
        yield from _column_rules(name, pairs, repeatable)
    for was, field in pairs:
        yield from _column_gaps(was, field)


def _column_rules(name: ObjectName, pairs: _ColumnPairs, repeatable: bool) -> Iterator[str]:
    relaxed = [b["name"] for a, b in pairs if (a["mode"], b["mode"]) == ("REQUIRED", "NULLABLE")]
    if relaxed:
        relax = render("ddl/drop_not_null", name=name, columns=relaxed)
        if repeatable:
            # The statement is atomic, so one column shows whether it has run.
            relax = render("script/if_required", statement=relax, name=name, column=relaxed[0])
        yield relax
    changed = {now["name"]: default(now) for was, now in pairs if default(was) != default(now)}
    dropped = {column: None for column, value in changed.items() if not value}
    given = {column: end_line_comment(value) for column, value in changed.items() if value}
    for defaults in filter(None, (dropped, given)):
        yield render("ddl/set_default", name=name, defaults=defaults)


def _column_gaps(before: Json, after: Json) -> Iterator[Gap]:
    name = f"column {after['name']}"
    for key in sorted({*before, *after}.difference(_ALTERABLE)):
        if before.get(key) == after.get(key):
            continue
        if key == "fields":
            yield Gap(f"change the nested columns of {name}", blocks=True)
        elif key != "policyTags":
            yield Gap(f"change {key} of {name}")
        elif tag := policy_tag(after):
            yield Gap(f"put policy tag {tag} on {name}")
        else:
            yield Gap(f"take the policy tag off {name}")


def _constraints(name: ObjectName, before: Json, after: Json, repeatable: bool) -> Ddl:
    old, new = _primary_key(before), _primary_key(after)
    if old == new:
        return []
    drop, *add = set_primary_key(name, after)
    return [drop, *add] if old or repeatable else add


def _primary_key(resource: Json) -> list[str]:
    return value_at(resource, "tableConstraints.primaryKey.columns") or []
