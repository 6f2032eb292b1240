"""INFORMATION_SCHEMA and __TABLES__: views of the catalog, built when a query names them."""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import partial

from bqsync.sandbox.engine import job_history
from bqsync.sandbox.engine.scans import MetadataScan, Record
from bqsync.sandbox.engine.scope import BoundColumn, NameScope, Relation
from bqsync.sandbox.engine.session import QuerySession, declared_type
from bqsync.sandbox.engine.value import SqlValue
from bqsync.sandbox.errors import UnsupportedError, invalid_query
from bqsync.sandbox.warehouse import StoredDataset, StoredTable, TableId
from bqsync.sandbox.warehouse.partitions import UNPARTITIONED
from bqsync.sandbox.warehouse.table import FINE_GRAINED
from bqsync.sandbox.warehouse.types import SCALARS, Type, struct_of
from bqsync.sandbox.warehouse.values import EPOCH

MAX_TABLES_IN_PARTITIONS = 1000

_TABLE = "table_catalog table_schema table_name"
_TABLE_TYPES = {"TABLE": "BASE TABLE", "MATERIALIZED_VIEW": "MATERIALIZED VIEW"}
_TYPE_CODES = {"VIEW": 2, "MATERIALIZED_VIEW": 2, "EXTERNAL": 3}
_ROUTINE_TYPES = {"SCALAR_FUNCTION": "FUNCTION", "TABLE_VALUED_FUNCTION": "TABLE FUNCTION"}


def is_metadata(path: list[str]) -> bool:
    return path[-1] == "__TABLES__" or "".join(path[-2:-1]).upper() == "INFORMATION_SCHEMA"


def open_view(path: list[str], name: str, scope: NameScope) -> Relation:
    view, session = path[-1], scope.plan.session
    place = path[:-1] if view == "__TABLES__" else path[:-2]
    if view == "SCHEMATA" and not "".join(place).count("region-"):
        place = [*place, "region-us"]
    project, qualifier, _ = scope.qualify([*place, view])
    if qualifier.startswith("_") and view != "__TABLES__":
        raise invalid_query("Cannot use INFORMATION_SCHEMA with a hidden dataset")
    is_region = qualifier.lower().startswith("region-")
    if is_region and not session.use_location(qualifier[len("region-") :]):
        raise invalid_query(f"{qualifier} cannot be queried from location {session.location}")
    if view in job_history.VIEWS and is_region:
        scan = MetadataScan(
            job_history.COLUMNS, lambda _: job_history.records(session, project, view)
        )
    elif view == "OBJECT_PRIVILEGES" and is_region:
        by_schema = MetadataScan(_PRIVILEGES, lambda _: ())
        scan = MetadataScan(_PRIVILEGES, partial(_privileges, session, project, by_schema))
    elif view in ("STREAMING_TIMELINE", "WRITE_API_TIMELINE") and is_region:
        scan = MetadataScan(_TIMELINE, lambda _: _timeline(session, project, view))
        scan.datasets = [project]
    elif view in _BY_TABLE or view in _BY_DATASET:
        if is_region and view in ("PARTITIONS", "__TABLES__"):
            raise invalid_query(f"{view} must be qualified with a dataset")
        datasets = (
            _in_region(session, project) if is_region else [session.dataset(project, qualifier)]
        )
        type_ = _BY_TABLE[view][0] if view in _BY_TABLE else _BY_DATASET[view][0]
        scan = MetadataScan(type_, partial(_records, session, view, datasets))
        scan.datasets = [f"{dataset.project}.{dataset.name}" for dataset in datasets]
    else:
        raise UnsupportedError(f"{qualifier}.INFORMATION_SCHEMA.{view}")
    source = scope.plan.new_name("metadata")
    scope.plan.metadata[source] = scan
    scope.plan.sources.append(scan)
    columns = [
        BoundColumn(column, SqlValue(f"{name}.c{i}", type_))
        for i, (column, type_) in enumerate(scan.type.members)
    ]
    if view in _BY_TABLE or view == "OBJECT_PRIVILEGES":
        columns[2].value.partitions = (scan,)
    if view == "OBJECT_PRIVILEGES":
        scope.plan.sources.append(by_schema)
        columns[1].value.partitions = (by_schema,)
    return Relation(f"{source} AS {name}", columns)


def _in_region(session: QuerySession, project: str) -> list[StoredDataset]:
    datasets = session.warehouse.datasets.values()
    return [d for d in datasets if d.project == project and d.location == session.location]


def _records(
    session: QuerySession, view: str, datasets: list[StoredDataset], scan: MetadataScan
) -> Iterator[Record]:
    if view in _BY_DATASET:
        return (record for dataset in datasets for record in _BY_DATASET[view][1](dataset))
    everything = (table for dataset in datasets for table in session.warehouse.tables(dataset))
    tables = [table for table in everything if scan.keeps(table.id.name)]
    if view == "PARTITIONS" and len(tables) > MAX_TABLES_IN_PARTITIONS:
        raise invalid_query(
            "INFORMATION_SCHEMA.PARTITIONS query attempted to read too many tables. "
            "Please add more restrictive filters."
        )
    if view == "PARTITIONS" and any(table.has_unapplied_upserts for table in tables):
        raise invalid_query("Tables with unapplied upsert data cannot be queried through prefix")
    if view == "ROW_ACCESS_POLICIES":
        tables = [table for table in tables if _may_list_policies(session, table)]
    return ((*table.id, *record) for table in tables for record in _BY_TABLE[view][1](table))


def _may_list_policies(session: QuerySession, table: StoredTable) -> bool:
    """Google does not say whether a lack of rights gives an error or, as here, no rows."""
    return all(
        session.query.allows(f"bigquery.rowAccessPolicies.{verb}", ".".join(resource))
        for verb in ("get", "list")
        for resource in (table.id[:2], table.id)
    )


def _timeline(session: QuerySession, project: str, view: str) -> Iterator[Record]:
    """The sandbox takes streamed rows through `insertAll` only, never the Storage Write API."""
    for dataset in _in_region(session, project) if view == "STREAMING_TIMELINE" else ():
        for table in session.warehouse.tables(dataset):
            yield from ((_time(ms), *table.id, rows) for ms, rows in table.streamed.items())


def _privileges(
    session: QuerySession, project: str, by_schema: MetadataScan, by_name: MetadataScan
) -> Iterator[Record]:
    dataset, name = by_schema.only_name(), by_name.only_name()
    if name is None:
        raise invalid_query("OBJECT_PRIVILEGES needs a WHERE clause that names a single object")
    if dataset is None:
        raise UnsupportedError("OBJECT_PRIVILEGES of a dataset; for a table, give object_schema")
    session.dataset(project, dataset)
    if table := session.warehouse.find_table(TableId(project, dataset, name)):
        for binding in table.iam_policy.get("bindings", ()):
            yield from ((*table.id, table.type, binding["role"], m) for m in binding["members"])


def _columns(text: str) -> Type:
    """The type of a row with these columns. Each is a STRING unless followed by `:TYPE`."""
    pairs = (word.partition(":") for word in text.split())
    return struct_of((name, SCALARS[kind or "STRING"]) for name, _, kind in pairs)


def _time(epoch_ms: int | str) -> datetime:
    return EPOCH + timedelta(milliseconds=int(epoch_ms))


def _yes(condition: object) -> str:
    return "YES" if condition else "NO"


def _partitions(table: StoredTable) -> Iterator[Record]:
    if table.type == "SNAPSHOT" or "biglakeConfiguration" in table.resource:
        # Google does not say whether it lists these.
        return
    for partition_id, stored in table.listed_partitions().items():
        size = stored.size_bytes
        yield partition_id, stored.num_rows, size, size, _time(stored.modified_ms), "ACTIVE"
    if table.type == "TABLE" and not (table.partitioning or table.partitions or table.garbage):
        yield None, 0, 0, 0, _time(table.emptied_ms), "ACTIVE"
    if table.buffer and table.partitioning:
        # Buffered rows show as a special partition, but are not counted.
        yield UNPARTITIONED, 0, 0, 0, _time(table.buffered_since_ms), "ACTIVE"


def _tables(table: StoredTable) -> Iterator[Record]:
    kind = (
        "CLONE" if "cloneDefinition" in table.resource else _TABLE_TYPES.get(table.type, table.type)
    )
    created, fine_grained = table.resource["creationTime"], table.resource.get(FINE_GRAINED)
    yield kind, _yes(table.type == "TABLE"), "NO", _time(created), _yes(fine_grained)


def _legacy_tables(table: StoredTable) -> Iterator[Record]:
    times = (int(table.resource[key]) for key in ("creationTime", "lastModifiedTime"))
    listed = table.listed_partitions().values()
    rows, size_bytes = sum(p.num_rows for p in listed), sum(p.size_bytes for p in listed)
    yield *times, rows, size_bytes, _TYPE_CODES.get(table.type, 1)


def _row_policies(table: StoredTable) -> Iterator[Record]:
    return ((name, policy["filterPredicate"]) for name, policy in table.row_policies.items())


def _indexes(kind: str, table: StoredTable) -> Iterator[Record]:
    if kind in table.indexes:
        name, ddl, made_ms = table.indexes[kind]
        yield name, ddl, "ACTIVE", _time(made_ms)


def _graphs(dataset: StoredDataset) -> Iterator[Record]:
    return ((dataset.project, dataset.name, name) for name in sorted(dataset.graphs))


def _views(table: StoredTable) -> Iterator[Record]:
    if view := table.resource.get("view"):
        yield view["query"], None, _yes(not view.get("useLegacySql", True))


def _table_columns(table: StoredTable) -> Iterator[Record]:
    key = table.partitioning and table.partitioning.column
    clustering = (table.resource.get("clustering") or {}).get("fields") or []
    for i, (field, (name, type_)) in enumerate(
        zip(table.fields, table.schema.type.members, strict=True)
    ):
        nullable = field.get("mode", "NULLABLE") == "NULLABLE"
        rank = clustering.index(name) + 1 if name in clustering else None
        yield name, i + 1, _yes(nullable), str(type_), "NO", _yes(name.lower() == key), rank


def _routines(dataset: StoredDataset) -> Iterator[Record]:
    for routine in dataset.routines.values():
        resource = routine.resource
        kind, language = resource["routineType"], resource.get("language", "SQL")
        result = resource.get("returnType")
        yield (
            *routine.id,
            *routine.id,
            _ROUTINE_TYPES.get(kind, kind.replace("_", " ")),
            result and str(declared_type(result)),
            "SQL" if language == "SQL" else "EXTERNAL",
            resource.get("definitionBody"),
            None if language == "SQL" else language,
            _time(resource["creationTime"]),
            _time(resource["lastModifiedTime"]),
        )


def _schemata(dataset: StoredDataset) -> Iterator[Record]:
    times = (_time(dataset.resource[key]) for key in ("creationTime", "lastModifiedTime"))
    yield dataset.project, dataset.name, *times, dataset.location


_TIMELINE = _columns("start_timestamp:TIMESTAMP project_id dataset_id table_id total_rows:INT64")
_INDEXES = _columns(
    "index_catalog index_schema table_name index_name ddl index_status "
    "last_modification_time:TIMESTAMP"
)
_PRIVILEGES = _columns(
    "object_catalog object_schema object_name object_type privilege_type grantee"
)
_BY_TABLE: dict[str, tuple[Type, Callable[[StoredTable], Iterator[Record]]]] = {
    "PARTITIONS": (
        _columns(
            f"{_TABLE} partition_id total_rows:INT64 total_logical_bytes:INT64 "
            "total_billable_bytes:INT64 last_modified_time:TIMESTAMP storage_tier"
        ),
        _partitions,
    ),
    "TABLES": (
        _columns(
            f"{_TABLE} table_type is_insertable_into is_typed creation_time:TIMESTAMP "
            "is_fine_grained_mutations_enabled"
        ),
        _tables,
    ),
    "SEARCH_INDEXES": (_INDEXES, partial(_indexes, "SEARCH")),
    "VECTOR_INDEXES": (_INDEXES, partial(_indexes, "VECTOR")),
    "VIEWS": (_columns(f"{_TABLE} view_definition check_option use_standard_sql"), _views),
    "COLUMNS": (
        _columns(
            f"{_TABLE} column_name ordinal_position:INT64 is_nullable data_type is_hidden "
            "is_partitioning_column clustering_ordinal_position:INT64"
        ),
        _table_columns,
    ),
    "ROW_ACCESS_POLICIES": (
        _columns(f"{_TABLE} row_access_policy_name filter_predicate"),
        _row_policies,
    ),
    "__TABLES__": (
        _columns(
            "project_id dataset_id table_id creation_time:INT64 last_modified_time:INT64 "
            "row_count:INT64 size_bytes:INT64 type:INT64"
        ),
        _legacy_tables,
    ),
}
_BY_DATASET: dict[str, tuple[Type, Callable[[StoredDataset], Iterator[Record]]]] = {
    "ROUTINES": (
        _columns(
            "specific_catalog specific_schema specific_name routine_catalog routine_schema "
            "routine_name routine_type data_type routine_body routine_definition "
            "external_language created:TIMESTAMP last_altered:TIMESTAMP"
        ),
        _routines,
    ),
    "PROPERTY_GRAPHS": (
        _columns("property_graph_catalog property_graph_schema property_graph_name"),
        _graphs,
    ),
    "SCHEMATA": (
        _columns(
            "catalog_name schema_name creation_time:TIMESTAMP last_modified_time:TIMESTAMP location"
        ),
        _schemata,
    ),
}
