"""The last line of defence: whatever a plan says, only destinations are written to."""

import re
from collections.abc import Callable, Collection

from bqsync.errors import BqsyncError
from bqsync.model.names import DatasetName
from bqsync.model.schema import Json

_READ = re.compile(r"\s*(SELECT|WITH|EXPORT DATA)\b")
_WRITE = re.compile(
    r"\s*(?:INSERT INTO|MERGE(?: INTO)?|DELETE FROM|ALTER TABLE)\s+"
    r"`((?:[^`:]+:)?[^`.]+)\.(\w+)\.[^`]+`"
)


class WriteGuard:
    """Refuses every write until `allow` names the datasets that may take them."""

    def __init__(self) -> None:
        self._destinations: Collection[DatasetName] = ()
        self._before_write: Callable[[DatasetName], None] = lambda _: None

    def allow(
        self, destinations: Collection[DatasetName], before_write: Callable[[DatasetName], None]
    ) -> None:
        """`before_write` may raise to stop a write, as when the run has lost its lease."""
        self._destinations = destinations
        self._before_write = before_write

    def check(self, dataset: DatasetName, *, leased: bool = True) -> None:
        if dataset not in self._destinations:
            raise BqsyncError(f"refused to write to {dataset}, which is not a destination")
        if leased:
            self._before_write(dataset)


def written_by(configuration: Json) -> DatasetName | None:
    """Return the dataset that a job would write to. Raises for SQL that it cannot tell about."""
    for kind in ("copy", "load", "query"):
        if table := configuration.get(kind, {}).get("destinationTable"):
            return DatasetName(table["projectId"], table["datasetId"])
    if "query" not in configuration or configuration.get("dryRun"):
        return None
    sql = configuration["query"]["query"]
    if match := _WRITE.match(sql):
        return DatasetName(match[1], match[2])
    if not _READ.match(sql):
        raise BqsyncError(f"refused to run a statement of an unknown kind: {sql[:60]!r}")
    return None
