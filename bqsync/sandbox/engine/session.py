"""What lasts for one query job: its location, parameters, variables and temporary objects."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from bqsync.sandbox.engine.database import Database
from bqsync.sandbox.engine.messages import ExportWriter, FileReader, JobHistory, QueryRequest
from bqsync.sandbox.engine.value import SqlValue, constant
from bqsync.sandbox.errors import invalid, invalid_query, not_found
from bqsync.sandbox.warehouse import (
    Json,
    StoredDataset,
    StoredPartition,
    StoredTable,
    Warehouse,
    parse_text,
)
from bqsync.sandbox.warehouse.catalog import canonical_location
from bqsync.sandbox.warehouse.schema import standard_kind
from bqsync.sandbox.warehouse.types import SCALARS, Type, array_of, range_of, struct_of
from bqsync.sandbox.warehouse.values import EPOCH


@dataclass
class QuerySession:
    warehouse: Warehouse
    database: Database
    query: QueryRequest
    write_export: ExportWriter | None = None
    job_history: JobHistory | None = None
    read_files: FileReader | None = None
    variables: dict[str, SqlValue] = field(default_factory=dict)
    # @@row_count and @@error, once a statement has set them.
    system_variables: dict[str, SqlValue] = field(default_factory=dict)
    temporary_tables: dict[str, StoredTable] = field(default_factory=dict)
    temporary_functions: dict[str, Json] = field(default_factory=dict)
    # While a transaction is open: the earlier contents of each table that it changed.
    undo: dict[StoredTable, tuple[dict[str | None, StoredPartition], Json]] | None = None
    bytes_billed: int = 0

    def __post_init__(self) -> None:
        self._location = self.query.location and canonical_location(self.query.location)
        if (kept := self.query.session_tables) is not None:
            self.temporary_tables = dict(kept) if self.query.dry_run else kept

    @property
    def location(self) -> str:
        return self._location or "US"

    @cached_property
    def now(self) -> datetime:
        return EPOCH + timedelta(milliseconds=self.warehouse.tick())

    def start_statement(self) -> None:
        """Each statement of a script has its own `now`."""
        vars(self).pop("now", None)

    def use_location(self, location: str) -> bool:
        """Set the job's location if it has none yet. Return whether `location` is the job's."""
        self._location = self._location or canonical_location(location)
        return self._location == canonical_location(location)

    def dataset(self, project: str, name: str) -> StoredDataset:
        dataset = self.warehouse.datasets.get((project, name))
        if dataset is None or not self.use_location(dataset.location):
            raise not_found(f"Dataset {project}:{name} was not found in location {self.location}")
        return dataset

    def parameter(self, name: str) -> SqlValue:
        if name.lower() not in self._parameters:
            raise invalid_query(f"Query parameter '{name}' not found")
        return self._parameters[name.lower()]

    def save_for_rollback(self, table: StoredTable) -> None:
        """Save a table's rows before DML changes them, so that a transaction can roll back."""
        if self.undo is not None:
            self.undo.setdefault(table, (table.partitions, dict(table.resource)))

    def roll_back(self) -> None:
        for table, (partitions, resource) in (self.undo or {}).items():
            table.partitions = partitions
            table.resource.update(resource)
        self.undo = None

    @cached_property
    def _parameters(self) -> dict[str, SqlValue]:
        result = {}
        for position, parameter in enumerate(self.query.parameters or []):
            type_ = declared_type(parameter.get("parameterType") or {})
            value = _parameter_value(type_, parameter.get("parameterValue") or {})
            name = parameter.get("name") or f"?{position}"
            result[name.lower()] = constant(type_, value, is_literal=True)
        return result


def declared_type(declared: Json) -> Type:
    """Read a query parameter's type or a routine's StandardSqlDataType, which differ in keys."""
    kind = standard_kind(declared.get("typeKind") or declared.get("type") or "")
    if kind == "ARRAY":
        element = declared.get("arrayElementType") or declared.get("arrayType") or {}
        return array_of(declared_type(element))
    if kind == "RANGE":
        return range_of(declared_type(declared.get("rangeElementType") or {}))
    if kind == "STRUCT":
        members = declared.get("structTypes") or (declared.get("structType") or {}).get("fields")
        return struct_of((m.get("name") or "", declared_type(m["type"])) for m in members or [])
    if kind not in SCALARS:
        raise invalid(f"Invalid value for type: {kind or 'none given'}")
    return SCALARS[kind]


def _parameter_value(type_: Type, given: Json) -> Any:
    if type_.kind == "ARRAY":
        return [_parameter_value(type_.element, item) for item in given.get("arrayValues") or []]
    if type_.members:
        members = given.get("structValues") or given.get("rangeValue")
        if members is None:
            return None
        return tuple(_parameter_value(t, members.get(name) or {}) for name, t in type_.members)
    return None if given.get("value") is None else parse_text(type_.kind, str(given["value"]))
