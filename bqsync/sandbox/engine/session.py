"""What lasts for one query job: its location, parameters, variables and temporary objects."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from bqsync.sandbox.engine.database import Database
from bqsync.sandbox.engine.messages import ExportWriter, JobHistory, Query
from bqsync.sandbox.engine.value import Value, constant
from bqsync.sandbox.errors import invalid, invalid_query, not_found
from bqsync.sandbox.warehouse import Dataset, Json, Partition, Table, Warehouse, parse_text
from bqsync.sandbox.warehouse.catalog import canonical_location
from bqsync.sandbox.warehouse.schema import standard_kind
from bqsync.sandbox.warehouse.types import SCALARS, Type, array_of, range_of, struct_of
from bqsync.sandbox.warehouse.values import EPOCH


@dataclass
class Session:
    warehouse: Warehouse
    database: Database
    query: Query
    write_export: ExportWriter | None = None
    job_history: JobHistory | None = None
    variables: dict[str, Value] = field(default_factory=dict)
    # @@row_count and @@error, once a statement has set them.
    system_variables: dict[str, Value] = field(default_factory=dict)
    temporary_tables: dict[str, Table] = field(default_factory=dict)
    temporary_functions: dict[str, Json] = field(default_factory=dict)
    # While a transaction is open: what each table it changed held before.
    undo: dict[Table, tuple[dict[str | None, Partition], Json]] | None = None
    bytes_billed: int = 0

    def __post_init__(self) -> None:
        self._location = self.query.location and canonical_location(self.query.location)

    @property
    def location(self) -> str:
        return self._location or "US"

    @cached_property
    def now(self) -> datetime:
        return EPOCH + timedelta(milliseconds=self.warehouse.now_ms())

    def settle_in(self, location: str) -> bool:
        """Adopt this location if there is none yet, and say whether it is the job's."""
        self._location = self._location or canonical_location(location)
        return self._location == canonical_location(location)

    def dataset(self, project: str, name: str) -> Dataset:
        dataset = self.warehouse.datasets.get((project, name))
        if dataset is None or not self.settle_in(dataset.location):
            raise not_found(f"Dataset {project}:{name} was not found in location {self.location}")
        return dataset

    def parameter(self, name: str) -> Value:
        if name.lower() not in self._parameters:
            raise invalid_query(f"Query parameter '{name}' not found")
        return self._parameters[name.lower()]

    def remember(self, table: Table) -> None:
        """Call before DML changes a table, so that an open transaction can undo it."""
        if self.undo is not None:
            self.undo.setdefault(table, (table.partitions, dict(table.resource)))

    def roll_back(self) -> None:
        for table, (partitions, resource) in (self.undo or {}).items():
            table.partitions = partitions
            table.resource.update(resource)
        self.undo = None

    @cached_property
    def _parameters(self) -> dict[str, Value]:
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
