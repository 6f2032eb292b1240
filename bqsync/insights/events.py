"""The one kind of event that every source gives."""

from dataclasses import dataclass
from datetime import datetime

from bqsync.model.names import ObjectName


@dataclass(frozen=True, kw_only=True, slots=True)
class Job:
    """A job that did not fail, or a read or write that the audit log saw with no job.

    `script` is shared by the jobs that can see the same temporary tables. `reported` is what
    BigQuery says was read, and `fields` the columns of it, where there is no SQL to tell.
    """

    project: str
    user: str
    time: datetime
    sql: str = ""
    is_truncated: bool = False
    script: str | None = None
    default_dataset: tuple[str, str] | None = None
    destination: ObjectName | None = None
    reported: tuple[ObjectName, ...] = ()
    fields: tuple[str, ...] = ()
    bytes_billed: int = 0
