"""The state of all the simulated services. Handlers read and change it under its lock."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from bqsync.sandbox.conditions.callers import Tokens, token_holder
from bqsync.sandbox.conditions.faults import Fault, Faults
from bqsync.sandbox.conditions.keys import Keys, check_tags, key_in, tags_in
from bqsync.sandbox.conditions.permissions import Permissions
from bqsync.sandbox.conditions.quotas import Quotas
from bqsync.sandbox.conditions.settings import SandboxSettings
from bqsync.sandbox.conditions.usage import UsageCounters
from bqsync.sandbox.engine import Engine, ExportRequest, LoadRequest
from bqsync.sandbox.errors import duplicate, not_found
from bqsync.sandbox.formats.avro import AvroFile
from bqsync.sandbox.jobs.queue import JobQueue
from bqsync.sandbox.storage.exports import FileFormat, write_files
from bqsync.sandbox.storage.store import Store
from bqsync.sandbox.warehouse import Json, Rows, StoredDataset, StoredTable, TableId, Warehouse


class Cloud:
    def __init__(self, settings: SandboxSettings, clock: Callable[[], float]) -> None:
        self.settings = settings
        self._outer_clock, self._waited_seconds = clock, 0.0
        self.has_real_clock = clock is time.time
        clock = self.clock
        self.usage = UsageCounters()
        self.faults = Faults()
        self.keys = Keys()
        self.permissions = Permissions()
        self.tokens = Tokens()
        self.quotas = Quotas(clock)
        self.store = Store(clock, self.keys)
        self.warehouse = Warehouse(clock)
        self.warehouse.table_checks.append(self._check_protection)
        self.lock = self.warehouse.lock
        self.engine = Engine(
            self.warehouse, self._write_export, self._job_history, self._read_files
        )
        self.jobs = JobQueue(clock, self.warehouse.tick)
        # The temporary tables of each open session.
        self.sessions: dict[tuple[str, ...], dict[str, StoredTable]] = {}
        self.log_entries: list[Json] = []
        # Scheduled queries by name. A deleted one is None, so that its id is not used again.
        self.transfer_configs: dict[str, Json | None] = {}
        self.log_listings: dict[int, list[Json]] = {}
        # The state that each authorized view, routine or dataset had when it was granted access.
        self.authorized_versions: dict[tuple[StoredDataset, str], str] = {}
        self.lapsed_since: dict[tuple[StoredDataset, str], float] = {}
        # The fault that applies to the current call.
        self.current_fault: Fault | None = None

    def clock(self) -> float:
        return self._outer_clock() + self._waited_seconds

    def wait(self, seconds: float) -> None:
        """Move the sandbox's clock on, for a script that waits."""
        self._waited_seconds += seconds

    def pause(self, seconds: float) -> None:
        """Release the lock for a while, so that other calls can run. The caller must hold it."""
        threading.Condition(self.lock).wait(seconds)

    def spend_table_update(self, table_id: TableId, table: StoredTable | None) -> None:
        partitioned = table is not None and table.partitioning is not None
        limit = "partitioned_table_updates_per_10s" if partitioned else "table_updates_per_10s"
        self.quotas.spend(limit, dotted(table_id))

    def require_load_permissions(self, uri: str) -> None:
        self.permissions.require("storage.objects.get", uri)
        self.permissions.require("storage.buckets.get", "/".join(uri.split("/")[:3]))

    def _check_protection(self, resource: Json, dataset: StoredDataset) -> None:
        self.keys.check(key_in(resource), dataset.location, dataset.project)
        fields = (resource.get("schema") or {}).get("fields") or []
        check_tags(fields, dataset.location)
        if token_holder() and tags_in(fields):
            table_id = TableId.of(resource["tableReference"])
            old = dataset.tables.get(table_id.name)
            if old is None or tags_in(old.fields) != tags_in(fields):
                self.permissions.require("bigquery.tables.setCategory", dotted(table_id))

    def _write_export(self, export: ExportRequest) -> int:
        self.permissions.require("storage.objects.create", export.uri)
        if not export.overwrite and self.store.matching(export.uri):
            raise duplicate(f"Files match {export.uri}, and the overwrite option is not set")
        file_format = FileFormat(export.format, export.compression, export.use_avro_logical_types)
        rows_per_file = self.settings.rows_per_file
        return write_files(self.store, [export.uri], export.rows, file_format, rows_per_file)[0]

    def _read_files(self, load: LoadRequest) -> Rows:
        parts = []
        for uri in load.uris:
            self.require_load_permissions(uri)
            if not (blobs := self.store.matching(uri)):
                raise not_found(f"URI {uri}")
            for blob in blobs:
                file = AvroFile(blob.content, load.logical_types, load.decimal_types)
                records = file.records(load.fields, ignore_unknown=False)
                parts.append(Rows.from_dicts(load.fields, records))
        return Rows.concat(load.fields, parts)

    def _job_history(self, project: str, location: str) -> list[Json]:
        self.permissions.require("bigquery.jobs.listAll", project)
        return self.jobs.history(project, location)


def dotted(table_id: TableId) -> str:
    """The dotted name that calls, faults and denied permissions use for an object."""
    return ".".join(table_id)
