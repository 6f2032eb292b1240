"""Every dataset of every project. Callers hold `Warehouse.lock` while they read or change it."""

import copy
import re
import threading
import time
from collections.abc import Callable

from bqsync.sandbox.errors import ApiError, access_denied, duplicate, invalid, not_found
from bqsync.sandbox.warehouse import rules
from bqsync.sandbox.warehouse.entities import ChangeClock, StoredDataset, StoredRoutine, TableId
from bqsync.sandbox.warehouse.schema import Json
from bqsync.sandbox.warehouse.table import StoredTable

_ROUTINE_TYPES = ("SCALAR_FUNCTION", "PROCEDURE", "TABLE_VALUED_FUNCTION", "AGGREGATE_FUNCTION")


def canonical_location(location: str) -> str:
    return location.upper() if location.upper() in ("US", "EU") else location.lower()


class Warehouse:
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self.lock = threading.RLock()
        self.clock = ChangeClock(clock)
        self.datasets: dict[tuple[str, str], StoredDataset] = {}
        # Further rules for a table's definition, which REST and DDL both obey.
        self.table_checks: list[Callable[[Json, StoredDataset], None]] = []
        # For each policy tag, the callers who see masked values or are refused; "*" is everyone.
        self.masked_tags: dict[str, set[str]] = {}
        self.denied_tags: dict[str, set[str]] = {}
        # The projects that are not named here share one organization.
        self.organizations: dict[str, str] = {}
        # The `default_time_zone` of each project that has one.
        self.time_zones: dict[str, str] = {}
        # The bytes of dropped tables that physical billing goes on charging for.
        self.retained_bytes = 0

    def now_ms(self) -> int:
        return self.clock.now_ms()

    def tick(self) -> int:
        return self.clock.tick()

    def dataset(self, project: str, name: str) -> StoredDataset:
        if (project, name) not in self.datasets:
            raise not_found(f"Dataset {project}:{name}")
        return self.datasets[project, name]

    def create_dataset(self, resource: Json, creator: str = "") -> StoredDataset:
        resource = _without_nulls(resource)
        reference = resource.get("datasetReference") or {}
        project, name = reference.get("projectId", ""), reference.get("datasetId", "")
        if not project or not re.fullmatch(r"[A-Za-z0-9_]{1,1024}", name):
            raise invalid(
                f'Invalid dataset ID "{name}". Dataset IDs must be alphanumeric (plus '
                "underscores) and must be at most 1024 characters long."
            )
        if (project, name) in self.datasets:
            raise duplicate(f"Dataset {project}:{name}")
        rules.check_labels(resource.get("labels"))
        resource |= {
            "kind": "bigquery#dataset",
            "id": f"{project}:{name}",
            "location": canonical_location(resource.get("location") or "US"),
            "access": resource.get("access") or _default_access(creator),
        }
        dataset = self.datasets[project, name] = StoredDataset(resource, self.clock)
        return dataset

    def drop_dataset(self, project: str, name: str, delete_contents: bool = False) -> None:
        dataset = self.dataset(project, name)
        if not delete_contents and (self.tables(dataset) or dataset.routines or dataset.models):
            raise ApiError(400, "resourceInUse", f"Dataset {project}:{name} is still in use")
        del self.datasets[project, name]

    def check_egress(self, source: TableId) -> None:
        """Refuse to copy or export from a linked dataset whose publisher restricts that."""
        dataset = self.dataset(source.project, source.dataset)
        if dataset.resource.get("restrictions", {}).get("type") == "RESTRICTED_DATA_EGRESS":
            raise access_denied(f"Access Denied: Table {source}: Data egress is restricted")

    def check_clone(self, base: TableId, clone: TableId) -> None:
        """Refuse a clone or snapshot that could not share the storage of its base."""
        if self.organizations.get(base.project) != self.organizations.get(clone.project):
            raise invalid(f"Cannot clone {base} into another organization")
        if "linkedDatasetSource" in self.dataset(base.project, base.dataset).resource:
            raise invalid(f"Cannot clone {base}: it is in a linked dataset")

    def find_table(self, table_id: TableId) -> StoredTable | None:
        dataset = self.datasets.get((table_id.project, table_id.dataset))
        if dataset is None or (table := dataset.lookup(table_id.name)) is None:
            return None
        expires_ms = table.resource.get("expirationTime")
        if expires_ms and int(expires_ms) <= self.now_ms():
            del dataset.tables[table.id.name]
            return None
        table.expire_partitions()
        table.collect_garbage()
        return table

    def table(self, table_id: TableId) -> StoredTable:
        self.dataset(table_id.project, table_id.dataset)
        if (table := self.find_table(table_id)) is None:
            raise not_found(f"Table {table_id}")
        return table

    def tables(self, dataset: StoredDataset) -> list[StoredTable]:
        ids = [TableId(dataset.project, dataset.name, name) for name in sorted(dataset.tables)]
        return [table for table in map(self.find_table, ids) if table]

    def check_table(self, resource: Json) -> None:
        """Validate a table's definition, and normalise it in place."""
        rules.normalise_table(resource)
        self._run_table_checks(resource)

    def create_table(self, resource: Json, replace: bool = False) -> StoredTable:
        """Add a table with its dataset's defaults. The engine checks a view's SQL."""
        resource = _without_nulls(resource)
        table_id = TableId.of(resource.get("tableReference"))
        dataset = self.dataset(table_id.project, table_id.dataset)
        rules.check_table_name(table_id.name)
        old = self.find_table(table_id)
        if old and not replace:
            raise duplicate(f"Table {table_id}")
        rules.normalise_table(resource)
        rules.inherit_defaults(resource, dataset.resource, self.now_ms())
        resource |= {
            "kind": "bigquery#table",
            "id": str(table_id),
            "location": dataset.location,
            "type": rules.table_type(resource),
        }
        self._run_table_checks(resource)
        if old:
            del dataset.tables[old.id.name]
        table = dataset.tables[table_id.name] = StoredTable(resource, self.clock)
        if old:
            old.remember(table.oldest_ms)
            table.past, table.oldest_ms = old.past, old.oldest_ms
            table.had_row_policies = old.had_row_policies
        return table

    def drop_table(self, table_id: TableId) -> None:
        table, dataset = self.table(table_id), self.dataset(table_id.project, table_id.dataset)
        if dataset.resource.get("storageBillingModel") == "PHYSICAL" and not table.clone_depth:
            self.retained_bytes += table.size_bytes
        del dataset.tables[table.id.name]

    def routine(self, routine_id: TableId) -> StoredRoutine:
        routines = self.dataset(routine_id.project, routine_id.dataset).routines
        if routine_id.name not in routines:
            raise not_found(f"Routine {routine_id}")
        return routines[routine_id.name]

    def create_routine(self, resource: Json, replace: bool = False) -> StoredRoutine:
        """Add or replace a routine. The engine checks its body."""
        routine_id = TableId.of(resource.get("routineReference"), "routineId")
        routines = self.dataset(routine_id.project, routine_id.dataset).routines
        if not re.fullmatch(r"[A-Za-z0-9_]{1,256}", routine_id.name):
            raise invalid(f'Invalid routine ID "{routine_id.name}".')
        if resource.get("routineType") not in _ROUTINE_TYPES:
            raise invalid("Routine type must be specified")
        old = routines.get(routine_id.name)
        if old and not replace:
            raise duplicate(f"Routine {routine_id}")
        routine = routines[routine_id.name] = StoredRoutine(_without_nulls(resource), self.clock)
        if old:
            routine.resource["creationTime"] = old.resource["creationTime"]
            routine.iam_policy = old.iam_policy
        return routine

    def drop_routine(self, routine_id: TableId) -> None:
        self.routine(routine_id)
        del self.dataset(routine_id.project, routine_id.dataset).routines[routine_id.name]

    def _run_table_checks(self, resource: Json) -> None:
        table_id = TableId.of(resource.get("tableReference"))
        for check in self.table_checks:
            check(resource, self.dataset(table_id.project, table_id.dataset))


def _without_nulls(resource: Json) -> Json:
    return copy.deepcopy({key: value for key, value in resource.items() if value is not None})


def _default_access(creator: str) -> list[Json]:
    return [
        {"role": "WRITER", "specialGroup": "projectWriters"},
        {"role": "OWNER", "specialGroup": "projectOwners"},
        *([{"role": "OWNER", "userByEmail": creator}] if creator else []),
        {"role": "READER", "specialGroup": "projectReaders"},
    ]
