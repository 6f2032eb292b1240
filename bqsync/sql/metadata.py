"""Queries of metadata, and statements whose dry run shows what the caller may do."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Dataset, Object, Partition
from bqsync.model.partitioning import WHOLE, Partitioning
from bqsync.model.schema import Json
from bqsync.sql.partitions import partition_filter, partition_id
from bqsync.sql.readings import Rows
from bqsync.sql.templates import render

# PARTITIONS fails beyond 1,000 tables, as does a query that names more than 1,000.
TABLES_PER_QUERY = 500
BY_DRY_RUN = (
    "bigquery.datasets.create",
    "bigquery.datasets.update",
    "bigquery.tables.create",
    "bigquery.routines.create",
)


def partitions_query(
    dataset: DatasetName, tables: Sequence[str], *, finds_fine_grained: bool = False
) -> str:
    return render(
        "list_partitions", dataset=dataset, tables=tables, finds_fine_grained=finds_fine_grained
    )


def read_partitions(rows: Iterable[Json]) -> dict[str, dict[str, Partition]]:
    """Sum rows by table and partition. One id can come twice, once for each storage tier."""
    tables: dict[str, dict[str, Partition]] = defaultdict(dict)
    for row in rows:
        partitions, name = tables[row["table_name"]], row["partition_id"] or WHOLE
        seen = partitions.get(name, Partition(0, 0, 0))
        partitions[name] = Partition(
            seen.rows + (row["total_rows"] or 0),
            seen.size_bytes + (row["total_logical_bytes"] or 0),
            max(seen.modified_ms, row["modified_ms"] or 0),
        )
    return tables


def partition_counts_query(table: ObjectName, partitioning: Partitioning | None) -> str:
    """Return a query that counts each partition's rows. It reads the partitioning column only."""
    condition = partition_filter(partitioning, None)
    return render(
        "count_rows",
        rows=Rows.of(table, partitioning),
        partition_id=partition_id(partitioning),
        condition=condition,
    )


def modified_times_query(dataset: DatasetName) -> str:
    return render("list_modified_times", dataset=dataset)


def all_modified_times_query(datasets: Sequence[DatasetName]) -> str:
    """Return `modified_times_query` of several datasets. `dataset_number` counts them from 0."""
    return render("list_all_modified_times", datasets=datasets)


def streamed_times_query(dataset: DatasetName, location: str, since_ms: int) -> str:
    """Return `modified_times_query` with a column `streamed`, since streaming moves no time."""
    region = f"region-{location.lower()}"
    return render("list_streamed_times", dataset=dataset, region=region, since_ms=since_ms)


def row_policies_query(dataset: DatasetName) -> str:
    return render("list_row_policies", dataset=dataset)


def row_policy_probe(tables: Sequence[tuple[ObjectName, str | None]]) -> str:
    """Return a query whose dry run shows whether any of the tables has a row access policy.

    Each table comes with the column that it must be filtered on, if any.
    """
    return render("probe_row_policies", tables=tables)


def rename_statement(*, staging: ObjectName, table: ObjectName) -> str:
    return render("swap_into_place", staging=staging, name=table.name)


def clone_statement(
    *, source: ObjectName, clone: ObjectName, labels: Iterable[tuple[str, str]] = ()
) -> str:
    """The clone expires, and has only these labels: the source's may include bqsync's own."""
    return render("clone_table", source=source, clone=clone, labels=sorted(labels))


def named_view_statement(view: ObjectName, columns: Sequence[str], query: str) -> str:
    return render("create_named_view", view=view, columns=columns, query=query)


def backup_statement(*, table: ObjectName, clone: ObjectName, expires_ms: int) -> str:
    return render("back_up_table", table=table, clone=clone, expires_ms=expires_ms)


def caller_query() -> str:
    return render("session_user")


def permission_probe(permission: str, dataset: Dataset) -> str:
    """Return a statement that needs one of `BY_DRY_RUN`. It is never to be run."""
    name = dataset.get("friendlyName") or ""
    return render(
        "probe_permission", permission=permission, dataset=dataset.name, friendly_name=name
    )


def column_probe(table: Object, column: str) -> str:
    condition = partition_filter(table.partitioning, None)
    return render("probe_column", table=table.name, column=column, condition=condition)
