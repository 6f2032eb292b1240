"""Backups: what one holds, and the runs that made them. `state` stores them as tables."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Object
from bqsync.model.schema import Json

RunCommand = Literal["sync", "restore"]


@dataclass(frozen=True, kw_only=True)
class Backup:
    """An object as it was before a run changed it.

    A table's rows are in `clone`, which had `rows` of them when it was made. `iam` holds the
    bindings of the object's own IAM policy. `authorized_in` names the datasets whose access lists
    authorized it. `copy_of` is its source, if all of it was as a sync had left it. A backup that
    `predates_ledger` does not say.
    """

    original: Object
    clone: ObjectName | None = None
    rows: int = 0
    iam: tuple[Json, ...] = ()
    authorized_in: tuple[DatasetName, ...] = ()
    copy_of: ObjectName | None = None
    predates_ledger: bool = False


@dataclass(frozen=True, kw_only=True)
class BackupRun:
    """A run whose backups can be restored.

    `first_run` is its own id, unless it finished the work of a run that was killed or interrupted.
    It has not `ended` if it is still running, or was cut short and no other run has followed it.
    """

    run: str
    first_run: str
    command: RunCommand
    destinations: tuple[DatasetName, ...]
    objects: int
    started: datetime
    expires: datetime | None
    ended: bool
