"""Copy jobs, with clones and snapshots. Sources are read when the job starts."""

from __future__ import annotations

from collections import defaultdict
from copy import deepcopy
from dataclasses import dataclass

from bqsync.sandbox.bigquery.models import store_model
from bqsync.sandbox.cloud import Cloud, dotted
from bqsync.sandbox.conditions.callers import token_holder
from bqsync.sandbox.conditions.keys import key_in, tags_in
from bqsync.sandbox.errors import access_denied, duplicate, invalid
from bqsync.sandbox.jobs.destination import (
    LAYOUT,
    JobDestination,
    check_fits,
    clustering_of,
    dataset_for_job,
)
from bqsync.sandbox.jobs.queue import Effect, StoredJob
from bqsync.sandbox.warehouse import PartitionScheme, Rows, StoredTable, TableId
from bqsync.sandbox.warehouse.partitions import SPECIAL_PARTITIONS
from bqsync.sandbox.warehouse.schema import walk_fields
from bqsync.sandbox.warehouse.table import FINE_GRAINED, check_partitions_changed
from bqsync.sandbox.web.messages import Json, epoch_ms, omit, pick, required, timestamp, unsupported

_DISPOSITIONS = ("WRITE_EMPTY", "WRITE_APPEND", "WRITE_TRUNCATE")
_MOST_SOURCES = 1200
_GIVEN_TO_NEW_TABLES = ("requirePartitionFilter", "schema", "resourceTags", FINE_GRAINED)
_SOURCE_TYPES = {
    "COPY": ("TABLE",),
    "CLONE": ("TABLE", "SNAPSHOT"),
    "SNAPSHOT": ("TABLE",),
    "RESTORE": ("SNAPSHOT",),
}


@dataclass
class _CopiedTable:
    """A table, or one partition of it, as it stood when the job started."""

    id: TableId
    partition: str | None
    resource: Json
    fields: list[Json]
    row_policies: dict[str, Json]
    parts: dict[str | None, Rows]
    clone_depth: int


def prepare(cloud: Cloud, job: StoredJob) -> Effect:
    settings = job.settings
    references = settings.get("sourceTables") or [required(settings, "sourceTable")]
    named = [TableId.of(reference) for reference in references]
    home = dataset_for_job(cloud, job, named[0])
    destination = JobDestination(cloud, job, _DISPOSITIONS)
    job.crosses_regions = home.location != destination.dataset.location
    if named[0].name in home.models:
        return _model_copy(cloud, job, home.models[named[0].name], destination)
    operation = settings.get("operationType") or "COPY"
    if operation not in _SOURCE_TYPES or len(named) > _MOST_SOURCES:
        raise invalid(f"A copy needs a known operationType and at most {_MOST_SOURCES} sources")
    sources = [_read(cloud, job, source, operation) for source in named]
    if operation in ("CLONE", "SNAPSHOT"):
        cloud.warehouse.check_clone(sources[0].id, destination.id)
    if len({repr((s.fields, pick(s.resource, *LAYOUT))) for s in sources}) > 1:
        raise invalid("Source tables must have identical schemas, partitioning and clustering")
    for source in (source for source in sources if source.row_policies and token_holder()):
        _require_row_policy_rights(cloud, source.id, destination.id)
    if job.crosses_regions:
        _check_across_regions(cloud, job, sources, destination, operation)
    return _CopyWrite(cloud, job, sources, destination, operation).run


def _read(cloud: Cloud, job: StoredJob, named: TableId, operation: str) -> _CopiedTable:
    table_id, partition = named.split_decorator()
    if "@" in named.name:
        raise unsupported("time travel")
    if partition in SPECIAL_PARTITIONS:
        raise invalid(f"The special partition {partition} cannot be copied by decorator")
    dataset_for_job(cloud, job, table_id)
    cloud.permissions.require("bigquery.tables.getData", dotted(table_id))
    table = cloud.warehouse.table(table_id)
    if table.type not in _SOURCE_TYPES[operation]:
        raise invalid(f"{table_id} is not allowed for this operation: it is a {table.type}")
    if "biglakeConfiguration" in table.resource:
        raise invalid(f"{table_id} is an Iceberg table, which no job can copy")
    _require_full_access(cloud, table)
    _require_original_columns(table)
    table.check_not_mutated("copy")
    cloud.warehouse.check_egress(table_id)
    if table.has_unapplied_upserts:
        raise invalid(f"Table {table.id} has unapplied upsert data, and cannot be copied")
    cloud.keys.check(key_in(table.resource), table.location)
    parts = {key: stored.rows for key, stored in table.partitions.items()}
    if partition is not None:
        parts = {partition: table.read(partition)}
    policies = dict(table.row_policies)
    depth = table.depth_of_clone() if operation in ("CLONE", "SNAPSHOT") else 0
    resource = dict(table.resource)
    return _CopiedTable(table_id, partition, resource, table.fields, policies, parts, depth)


def _require_full_access(cloud: Cloud, table: StoredTable) -> None:
    if not cloud.engine.has_full_access(table, cloud.settings.caller_email):
        raise access_denied(f"Table {table.id}: a copy needs access to every row and column")


def _require_row_policy_rights(cloud: Cloud, source: TableId, destination: TableId) -> None:
    needed = {source: ("list", "getIamPolicy"), destination: ("create", "setIamPolicy")}
    for table_id, verbs in needed.items():
        for verb in verbs:
            cloud.permissions.require(f"bigquery.rowAccessPolicies.{verb}", dotted(table_id))


def _require_original_columns(table: StoredTable) -> None:
    if table.has_dropped_columns:
        raise invalid(f"Diverging physical schemas: {table.id} has had a column dropped")


def _check_across_regions(
    cloud: Cloud,
    job: StoredJob,
    sources: list[_CopiedTable],
    destination: JobDestination,
    operation: str,
) -> None:
    source = sources[0]
    default_key = key_in(destination.dataset.resource, "defaultEncryptionConfiguration")
    encrypted = key_in(source.resource) is not None
    obstacles = {
        "several source tables": len(sources) > 1,
        "WRITE_APPEND": destination.disposition == "WRITE_APPEND",
        f"the {operation} operation": operation != "COPY",
        "partition decorators": source.partition or destination.partition,
        "policy tags": tags_in(source.fields),
        "row access policies": source.row_policies,
        "an encrypted source with no destination key": encrypted
        and not (destination.key or default_key),
        "an unencrypted source into a dataset with a default key": default_key and not encrypted,
    }
    for obstacle, present in obstacles.items():
        if present:
            raise invalid(f"A cross-region copy does not support {obstacle}")
    cloud.quotas.spend("cross_region_copies_per_day", job.project)
    cloud.quotas.spend("cross_region_copies_per_table_per_day", dotted(destination.id))


def _model_copy(cloud: Cloud, job: StoredJob, model: Json, destination: JobDestination) -> Effect:
    if job.crosses_regions:
        raise invalid("A cross-region copy does not support models")
    if destination.key:
        raise invalid("A model's copy does not support a destination key")
    source = TableId.of(model["modelReference"], "modelId")
    cloud.permissions.require("bigquery.models.getData", dotted(source))
    cloud.permissions.require("bigquery.models.create", dotted(destination.id))

    def copy_model() -> Json:
        if destination.id.name in destination.dataset.models and not destination.replaces_table:
            raise duplicate(f"Model {destination.id}")
        store_model(cloud, destination.id, omit(model, "creationTime"))
        return {"copy": {"copiedRows": "0", "copiedLogicalBytes": "0"}}

    return copy_model


@dataclass
class _CopyWrite:
    """The write that a copy job makes when it ends."""

    cloud: Cloud
    job: StoredJob
    sources: list[_CopiedTable]
    destination: JobDestination
    operation: str

    @property
    def source(self) -> _CopiedTable:
        return self.sources[0]

    def run(self) -> Json:
        destination = self.destination
        table = destination.existing()
        if table is None:
            with destination.created(self._definition()) as table:
                self._write(table, self.source.fields)
            self._copy_settings(table)
            table.clone_depth = self.source.clone_depth
        elif destination.replaces_table:
            self._check_existing(table)
            with destination.truncating(table, self.source.fields):
                self._write(table, self.source.fields)
            if self.job.crosses_regions:
                table.resource.pop("resourceTags", None)
            self._copy_settings(table)
        else:
            self._check_existing(table)
            self._add_to(table)
        parts = [rows for source in self.sources for rows in source.parts.values()]
        size_bytes = sum(rows.size_bytes for rows in parts)
        self.cloud.usage.bytes_moved += size_bytes
        copied_rows = sum(map(len, parts))
        return {"copy": {"copiedRows": str(copied_rows), "copiedLogicalBytes": str(size_bytes)}}

    def _definition(self) -> Json:
        source = self.source
        definition = deepcopy(pick(source.resource, *LAYOUT, *_GIVEN_TO_NEW_TABLES))
        base, now = {"baseTableReference": source.id.reference()}, self.job.created_ms
        if self.operation == "CLONE":
            definition["cloneDefinition"] = base | {"cloneTime": timestamp(now)}
        if self.operation == "SNAPSHOT":
            definition["snapshotDefinition"] = base | {"snapshotTime": timestamp(now)}
            definition.get("timePartitioning", {}).pop("expirationMs", None)
        if expires := self.job.settings.get("destinationExpirationTime"):
            definition["expirationTime"] = str(epoch_ms(expires))
        return definition

    def _check_existing(self, table: StoredTable) -> None:
        overwrites = self.operation == "RESTORE" and self.destination.replaces_table
        must_be_new = self.job.crosses_regions and self.destination.disposition == "WRITE_EMPTY"
        if must_be_new or not (self.operation == "COPY" or overwrites):
            raise duplicate(f"Table {table.id}")
        if table.row_policies:
            _require_full_access(self.cloud, table)
        flattens = PartitionScheme.of(self.source.resource) and not table.partitioning
        if not flattens and clustering_of(self.source.resource) != clustering_of(table.resource):
            raise invalid(f"Incompatible table clustering specification for {table.id}")

    def _add_to(self, table: StoredTable) -> None:
        """Append, or replace one partition. The schema stays the destination's."""
        source, appends = self.source, self.destination.disposition != "WRITE_TRUNCATE"
        _require_original_columns(table)
        check_fits(source.fields, table.fields or source.fields)
        copied = {field["name"].lower() for field in source.fields}
        for field in table.fields:
            if field.get("defaultValueExpression") and field["name"].lower() not in copied:
                raise invalid(f"The source lacks column {field['name']}, which has a default value")
        if any("generatedColumn" in field for field in walk_fields(table.fields)):
            raise invalid("A table with a generated column cannot be appended to")
        if not self.destination.key and key_in(source.resource) != key_in(table.resource):
            raise invalid(f"The source's encryption does not match that of {table.id}")
        policies = self._policies_for(table)
        if appends and (clashes := sorted(policies.keys() & table.row_policies.keys())):
            raise duplicate(f"Row access policy {clashes[0]} on table {table.id}")
        self._write(table, None if table.fields else source.fields)
        table.row_policies = table.row_policies | policies if appends else policies

    def _copy_settings(self, table: StoredTable) -> None:
        """Give a new or replaced table the source's settings, other than schema and rows."""
        table.row_policies = self._policies_for(table)
        table.resource |= deepcopy(pick(self.source.resource, "tableConstraints"))
        # Google documents this across regions, and is silent on it within one.
        if self.operation == "COPY" and "destinationExpirationTime" not in self.job.settings:
            table.resource |= pick(self.source.resource, "expirationTime")

    def _policies_for(self, table: StoredTable) -> dict[str, Json]:
        return {
            name: policy | {"rowAccessPolicyReference": table.id.reference() | {"policyId": name}}
            for source in self.sources
            for name, policy in source.row_policies.items()
        }

    def _write(self, table: StoredTable, fields: list[Json] | None) -> None:
        destination = self.destination
        grouped: dict[str | None, list[Rows]] = defaultdict(list)
        if destination.partition is not None:
            table.read(destination.partition)  # Refuses a decorator that does not fit the table.
            grouped[destination.partition] = []
        for source in self.sources:
            self._check_layout(source, table)
            for key, rows in source.parts.items():
                grouped[self._destination_partition(key, table)].append(rows)
        check_partitions_changed(len(grouped))
        destination.spend_partitions(table, len(grouped))
        parts = {
            key: group[0] if len(group) == 1 else Rows.concat(self.source.fields, group)
            for key, group in grouped.items()
        }
        if destination.disposition != "WRITE_TRUNCATE":
            table.write_partitions(parts, "none", fields)
        else:
            table.write_partitions(
                parts, "partitions" if destination.partition else "table", fields
            )
        self.cloud.usage.partitions_moved += len(parts)

    def _check_layout(self, source: _CopiedTable, table: StoredTable) -> None:
        destination_scheme, source_scheme = table.partitioning, PartitionScheme.of(source.resource)
        target = self.destination.partition
        if destination_scheme is None or (
            source_scheme is None and destination_scheme.column is None
        ):
            return
        if (
            target
            and source_scheme
            and destination_scheme.column is None
            and source_scheme.column is None
        ):
            compatible = (source.partition or "").startswith(target)
        else:
            compatible = destination_scheme == source_scheme and target in (None, source.partition)
        if not compatible:
            raise invalid(f"Incompatible table partitioning or decorator for {table.id}")

    def _destination_partition(self, key: str | None, table: StoredTable) -> str | None:
        """The destination partition for rows from the source partition `key`."""
        if table.partitioning is None:
            return None
        today = table.partitioning.id_at(self.cloud.warehouse.now_ms()) if key is None else None
        return self.destination.partition or key or today
