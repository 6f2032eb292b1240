"""Seeding and inspecting a sandbox in process, with no logging, latency or faults."""

from __future__ import annotations

import json
from collections.abc import Iterable
from copy import deepcopy
from typing import Any

from bqsync.sandbox.bigquery.access import drop_stale_grants, in_force
from bqsync.sandbox.bigquery.datasets import create_dataset
from bqsync.sandbox.bigquery.models import store_model
from bqsync.sandbox.bigquery.tables import create_table
from bqsync.sandbox.cloud import Cloud, dotted
from bqsync.sandbox.engine import QueryRequest
from bqsync.sandbox.formats import json_lines
from bqsync.sandbox.history.audit import export_to_tables, storage_api_entries
from bqsync.sandbox.history.seeding import PastJob, table_named
from bqsync.sandbox.warehouse import Json, Rows, StoredTable


class Contents:
    """Direct access to a sandbox's data. It is safe to use inside hooks.

    Names are dotted: `project.dataset` and `project.dataset.table`.
    """

    _cloud: Cloud

    def create_dataset(self, name: str, location: str = "US", **fields: Any) -> None:
        project, dataset = _dataset_named(name)
        reference = {"projectId": project, "datasetId": dataset}
        with self._cloud.lock:
            create_dataset(
                self._cloud, {"datasetReference": reference, "location": location, **fields}
            )

    def create_bucket(
        self, name: str, location: str = "US", project: str = "", **fields: Any
    ) -> None:
        with self._cloud.lock:
            self._cloud.store.create_bucket(project, {"name": name, "location": location, **fields})

    def create_table(
        self, name: str, schema: str | list[Json], rows: Iterable[Json] = (), **fields: Any
    ) -> None:
        """Add a table. `schema` is a list of API fields, or text such as `id:INT64,day:DATE`."""
        if isinstance(schema, str):
            pairs = (column.strip().split(":") for column in schema.split(","))
            schema = [{"name": column, "type": kind, "mode": "NULLABLE"} for column, kind in pairs]
        reference = table_named(name).reference()
        with self._cloud.lock:
            create_table(
                self._cloud, {"tableReference": reference, "schema": {"fields": schema}, **fields}
            )
            if rows := list(rows):
                self.append_rows(name, rows)

    def create_view(self, name: str, sql: str, **fields: Any) -> None:
        self.create_table(name, [], view={"query": sql, "useLegacySql": False}, **fields)

    def create_model(self, name: str, **fields: Any) -> None:
        with self._cloud.lock:
            store_model(self._cloud, table_named(name), fields)

    def append_rows(self, name: str, rows: Iterable[Json]) -> None:
        """Add rows, given as in newline-delimited JSON. `name` may have a partition decorator."""
        table_id, partition = table_named(name).split_decorator()
        documents = json.loads(json.dumps(list(rows), default=str))
        with self._cloud.lock:
            table = self._cloud.warehouse.table(table_id)
            records = json_lines.read(documents, table.fields, ignore_unknown=False)
            # Unlike a job, seeding may fill any number of partitions at once.
            table.write_partitions(table.route(Rows.from_dicts(table.fields, records), partition))

    def query(self, sql: str, project: str = "p", location: str | None = None) -> list[Json]:
        """Run GoogleSQL as the caller, outside any job."""
        query = QueryRequest(sql, project, location, caller=self._cloud.settings.caller_email)
        rows = self._cloud.engine.run(query).rows
        return [] if rows is None else rows.to_dicts()

    def flush_streaming_buffer(self, name: str | None = None) -> None:
        with self._cloud.lock:
            for table in [name] if name else self.tables():
                self._table(table).flush_buffer()

    def set_unapplied_upserts(self, name: str, unapplied: bool = True) -> None:
        """Make a table act as a CDC table with changes to apply: no copy job, and no PARTITIONS."""
        with self._cloud.lock:
            self._table(name).has_unapplied_upserts = unapplied

    def touch_partition(self, name: str) -> None:
        """Move the modified time of `table$partition`, or of an unpartitioned table's rows.

        No row changes, as when BigQuery reclusters. The table's own time moves too.
        """
        table_id, partition = table_named(name).split_decorator()
        with self._cloud.lock:
            self._cloud.warehouse.table(table_id).touch_partition(partition)

    def delete_account(self, member: str) -> None:
        """Make the row policies that name an IAM member name it as deleted."""
        with self._cloud.lock:
            for name in self.tables():
                for policy in self._table(name).row_policies.values():
                    policy["grantees"] = [
                        f"deleted:{m}?uid=1" if m == member else m for m in policy["grantees"]
                    ]

    def seed_job(self, **fields: Any) -> str:
        """Record a job, described by the fields of `PastJob`, and return its id."""
        with self._cloud.lock:
            return PastJob(**fields).record(self._cloud)

    def seed_storage_api(
        self, table: str, method: str, user: str = "someone@example.com", calls: int = 1
    ) -> None:
        """Log calls of `CreateReadSession`, `ReadRows` or `AppendRows`. No rows move."""
        with self._cloud.lock:
            at_ms = self._cloud.warehouse.tick()
            entries = storage_api_entries(table_named(table), method, user, calls, at_ms)
            self._cloud.log_entries += entries

    def export_audit_logs(
        self, dataset: str, project: str | None = None, partitioned: bool = False
    ) -> None:
        """Export audit logs as a log sink does, for `project` or else the dataset's project."""
        sink = _dataset_named(dataset)
        with self._cloud.lock:
            if sink not in self._cloud.warehouse.datasets:
                self.create_dataset(dataset)
            export_to_tables(self._cloud, project or sink[0], sink, partitioned)

    def dataset(self, name: str) -> Json | None:
        with self._cloud.lock:
            dataset = self._cloud.warehouse.datasets.get(_dataset_named(name))
            if dataset is None:
                return None
            drop_stale_grants(self._cloud, dataset)
            return deepcopy(dataset.resource)

    def access_in_force(self, dataset: str) -> list[Json]:
        """Return a dataset's access entries, without the lapsed ones that it still lists."""
        with self._cloud.lock:
            return deepcopy(
                in_force(self._cloud, self._cloud.warehouse.datasets[_dataset_named(dataset)])
            )

    def tables(self, dataset: str | None = None) -> list[str]:
        warehouse = self._cloud.warehouse
        with self._cloud.lock:
            return [
                dotted(table.id)
                for key, found in warehouse.datasets.items()
                if dataset in (None, ".".join(key))
                for table in warehouse.tables(found)
            ]

    def table(self, name: str) -> Json | None:
        """The table's resource with its sizes. Unlike in tables.get, its key has no version."""
        with self._cloud.lock:
            table = self._cloud.warehouse.find_table(table_named(name))
            return deepcopy(table.describe()) if table else None

    def row_count(self, name: str) -> int:
        with self._cloud.lock:
            return self._table(name).num_rows

    def partitions(self, name: str) -> dict[str | None, int]:
        with self._cloud.lock:
            return {key: part.num_rows for key, part in self._table(name).partitions.items()}

    def rows(self, name: str) -> list[Json]:
        """Stored rows, with no filter or mask. `name` may carry a partition decorator."""
        table_id, partition = table_named(name).split_decorator()
        with self._cloud.lock:
            return self._cloud.warehouse.table(table_id).read(partition).to_dicts()

    def row_policies(self, name: str) -> list[Json]:
        with self._cloud.lock:
            return deepcopy(list(self._table(name).row_policies.values()))

    def objects(self, bucket: str) -> list[str]:
        with self._cloud.lock:
            return sorted(self._cloud.store.bucket(bucket).blobs)

    def object(self, bucket: str, name: str) -> bytes:
        with self._cloud.lock:
            return self._cloud.store.bucket(bucket).blobs[name].content

    def jobs(self) -> list[Json]:
        with self._cloud.lock:
            return [deepcopy(job.resource) for job in self._cloud.jobs.all.values()]

    @property
    def log_entries(self) -> list[Json]:
        """What clients have written to Cloud Logging."""
        return self._cloud.log_entries

    def _table(self, name: str) -> StoredTable:
        return self._cloud.warehouse.table(table_named(name))


def _dataset_named(name: str) -> tuple[str, str]:
    project, _, dataset = name.rpartition(".")
    return project, dataset
