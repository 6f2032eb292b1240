"""The table that a copy or load writes: dispositions, quotas, and what a truncate removes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy

from bqsync.sandbox.cloud import Cloud, dotted
from bqsync.sandbox.conditions.keys import key_in
from bqsync.sandbox.errors import duplicate, invalid, not_found
from bqsync.sandbox.jobs.queue import StoredJob
from bqsync.sandbox.warehouse import StoredDataset, StoredTable, TableId
from bqsync.sandbox.warehouse.partitions import SPECIAL_PARTITIONS
from bqsync.sandbox.web.messages import Json, omit, required

KEY_SETTING = "destinationEncryptionConfiguration"
LAYOUT = ("timePartitioning", "rangePartitioning", "clustering")

# Google does not say that a truncate keeps the last four, so here it does not.
_STRIPPED = (
    *("tableConstraints", "encryptionConfiguration"),
    *("description", "friendlyName", "labels", "expirationTime"),
)


def dataset_for_job(cloud: Cloud, job: StoredJob, table_id: TableId) -> StoredDataset:
    """The table's dataset, which must be in the location where the job runs."""
    dataset = cloud.warehouse.dataset(table_id.project, table_id.dataset)
    job.run_in(dataset.location)
    if dataset.location != job.location:
        name = f"{dataset.project}:{dataset.name}"
        raise not_found(f"Dataset {name} was not found in location {job.location}")
    return dataset


def check_write(cloud: Cloud, table_id: TableId) -> None:
    """Check a write job's permissions on a table, and charge the table's quotas."""
    table, name = cloud.warehouse.find_table(table_id), dotted(table_id)
    cloud.permissions.require("bigquery.tables.updateData", name)
    if table is None:
        cloud.permissions.require("bigquery.tables.create", name)
    cloud.spend_table_update(table_id, table)
    cloud.quotas.spend("table_modifications_per_day", name)


class JobDestination:
    """The table, or partition, that a job writes."""

    def __init__(self, cloud: Cloud, job: StoredJob, dispositions: tuple[str, ...]) -> None:
        """Read the job's destination settings. The first of `dispositions` is the default."""
        self._cloud, self._settings = cloud, job.settings
        named = TableId.of(required(job.settings, "destinationTable"))
        self.id, self.partition = named.split_decorator()
        self.dataset = cloud.warehouse.dataset(self.id.project, self.id.dataset)
        self.disposition: str = job.settings.get("writeDisposition") or dispositions[0]
        self.key = key_in(job.settings, KEY_SETTING)
        if self.disposition not in dispositions:
            raise invalid(f"{self.disposition} is not supported by {job.kind} jobs")
        if self.partition in SPECIAL_PARTITIONS:
            raise invalid(f"The special partition {self.partition} cannot be a job's destination")
        cloud.keys.check(self.key, self.dataset.location)
        cloud.quotas.spend(f"{job.kind}_jobs_per_day", job.project)
        check_write(cloud, self.id)

    @property
    def replaces_table(self) -> bool:
        return self.disposition == "WRITE_TRUNCATE" and self.partition is None

    def existing(self) -> StoredTable | None:
        """The table if it exists. Raises if the dispositions or keys do not allow the write."""
        table = self._cloud.warehouse.find_table(self.id)
        if table is None:
            if self._settings.get("createDisposition") == "CREATE_NEVER":
                raise not_found(f"Table {self.id}")
            return None
        if table.type != "TABLE":
            raise invalid(f"{self.id} is not allowed for this operation: it is a {table.type}")
        if self.disposition == "WRITE_EMPTY" and len(table.read(self.partition, buffered=True)):
            raise duplicate(f"Table {self.id}")
        if self.partition and self.disposition.startswith("WRITE_TRUNCATE"):
            table.check_not_fine_grained("overwrite a partition of")
        if not self.replaces_table:
            if self.key and self.key != key_in(table.resource):
                raise invalid(
                    f"The job's key {self.key} does not match the encryption of {self.id}"
                )
            self._cloud.keys.check(key_in(table.resource), table.location)
        return table

    @contextmanager
    def created(self, definition: Json) -> Iterator[StoredTable]:
        """Create the table, and remove it again if writing to it fails."""
        resource = definition | {"tableReference": self.id.reference()} | self._encryption()
        table = self._cloud.warehouse.create_table(resource)
        try:
            yield table
        except Exception:
            self.dataset.tables.pop(self.id.name, None)
            raise

    @contextmanager
    def truncating(self, table: StoredTable, fields: list[Json]) -> Iterator[None]:
        """Wrap a write that replaces the table. On success, remove what a truncate removes."""
        candidate = omit(table.resource, *_STRIPPED) | {"schema": {"fields": fields}}
        self._cloud.warehouse.check_table(deepcopy(candidate))
        yield
        table.resource = omit(table.resource, *_STRIPPED) | self._encryption()
        table.row_policies, table.has_dropped_columns = {}, False
        defaults = self.dataset.resource
        displaced = (
            "timePartitioning" in table.resource and "defaultPartitionExpirationMs" in defaults
        )
        if "defaultTableExpirationMs" in defaults and not displaced:
            expires_ms = self._cloud.warehouse.now_ms() + int(defaults["defaultTableExpirationMs"])
            table.resource["expirationTime"] = str(expires_ms)

    def spend_partitions(self, table: StoredTable, count: int) -> None:
        if table.partitioning:
            scheme = "column" if table.partitioning.column else "ingestion"
            quota = f"{scheme}_partition_modifications_per_day"
            self._cloud.quotas.spend(quota, dotted(self.id), count)

    def _encryption(self) -> Json:
        return {"encryptionConfiguration": {"kmsKeyName": self.key}} if self.key else {}


def clustering_of(resource: Json) -> list[str]:
    return [name.lower() for name in (resource.get("clustering") or {}).get("fields") or []]


def check_fits(offered: list[Json], stored: list[Json], path: str = "") -> None:
    """Refuse rows whose schema cannot be added to a table without changing the table's."""
    remaining = {field["name"].lower(): field for field in stored}
    for field in offered:
        name, column = path + field["name"], remaining.pop(field["name"].lower(), None)
        if column is None:
            raise invalid(f"Provided Schema does not match Table. Cannot add field {name}")
        for setting, unset in (("type", None), ("mode", "NULLABLE")):
            was, now = column.get(setting, unset), field.get(setting, unset)
            if was != now and (was, now) != ("NULLABLE", "REQUIRED"):
                raise invalid(
                    f"Provided Schema does not match Table. Field {name} has changed {setting}"
                    f" from {was} to {now}"
                )
        check_fits(field.get("fields", []), column.get("fields", []), f"{name}.")
    for column in remaining.values():
        if column.get("mode") == "REQUIRED" and not column.get("defaultValueExpression"):
            name = path + column["name"]
            raise invalid(f"Provided Schema does not match Table. Field {name} is missing")
