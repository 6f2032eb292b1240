"""Names, datasets and routines. Each resource is kept whole, as its API JSON."""

from __future__ import annotations

import base64
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from bqsync.sandbox.errors import invalid
from bqsync.sandbox.warehouse.schema import Json

if TYPE_CHECKING:
    from bqsync.sandbox.warehouse.table import StoredTable


class TableId(NamedTuple):
    """The full name of a table, routine or model."""

    project: str
    dataset: str
    name: str

    @classmethod
    def of(cls, reference: Json | None, key: str = "tableId") -> TableId:
        parts = [(reference or {}).get(part) for part in ("projectId", "datasetId", key)]
        if not all(part and isinstance(part, str) for part in parts):
            raise invalid(f"A reference needs projectId, datasetId and {key}")
        return cls(*map(str, parts))

    def reference(self, key: str = "tableId") -> Json:
        return {"projectId": self.project, "datasetId": self.dataset, key: self.name}

    def split_decorator(self) -> tuple[TableId, str | None]:
        name, dollar, partition_id = self.name.partition("$")
        return self._replace(name=name), partition_id if dollar else None

    def __str__(self) -> str:
        return f"{self.project}:{self.dataset}.{self.name}"


class ChangeClock:
    """A clock in epoch milliseconds that gives every change a different time."""

    def __init__(self, seconds: Callable[[], float] = time.time) -> None:
        self._seconds = seconds
        self._last_ms = 0

    def now_ms(self) -> int:
        return max(self._last_ms, int(self._seconds() * 1000))

    def tick(self) -> int:
        self._last_ms = max(self._last_ms + 1, self.now_ms())
        return self._last_ms


class Entity:
    def __init__(self, resource: Json, clock: ChangeClock) -> None:
        self.resource = resource
        self.iam_policy: Json = {}
        self._clock = clock
        resource["creationTime"] = str(self.touch())

    def touch(self) -> int:
        """Record a change, and return its time."""
        now_ms = self._clock.tick()
        self.resource["lastModifiedTime"] = str(now_ms)
        self.resource["etag"] = base64.b64encode(now_ms.to_bytes(9)).decode()
        return now_ms


class StoredRoutine(Entity):
    @property
    def id(self) -> TableId:
        return TableId.of(self.resource["routineReference"], "routineId")


class StoredDataset(Entity):
    def __init__(self, resource: Json, clock: ChangeClock) -> None:
        super().__init__(resource, clock)
        self.project: str = resource["datasetReference"]["projectId"]
        self.name: str = resource["datasetReference"]["datasetId"]
        self.location: str = resource["location"]
        self.tables: dict[str, StoredTable] = {}
        self.routines: dict[str, StoredRoutine] = {}
        self.models: dict[str, Json] = {}
        self.graphs: set[str] = set()

    def lookup(self, name: str) -> StoredTable | None:
        if name not in self.tables and self.resource.get("isCaseInsensitive"):
            name = next((known for known in self.tables if known.lower() == name.lower()), name)
        return self.tables.get(name)
