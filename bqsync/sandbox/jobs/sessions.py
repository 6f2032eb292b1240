"""BigQuery sessions, which keep temporary tables from one query job to the next.

A session serves only the caller, project and location that started it, and one job at a time.
"""

from __future__ import annotations

import re
import uuid

from bqsync.sandbox.cloud import Cloud
from bqsync.sandbox.errors import invalid
from bqsync.sandbox.jobs.queue import StoredJob
from bqsync.sandbox.warehouse import StoredTable

_ABORT = re.compile(r"\s*CALL\s+BQ\.ABORT_SESSION\(\s*\)[\s;]*", re.IGNORECASE)


def tables_of(cloud: Cloud, job: StoredJob) -> dict[str, StoredTable] | None:
    """Return the temporary tables of the session that the job starts or joins, if any."""
    name = _session_id(job)
    if job.settings.get("createSession"):
        if name or job.resource["configuration"].get("dryRun"):
            raise invalid("createSession goes with neither a session_id nor a dry run")
        name = uuid.uuid4().hex
        cloud.sessions[_key(job, name)] = {}
    if not name:
        return None
    if _key(job, name) not in cloud.sessions:
        raise invalid(f"Session {name} has expired or is not available to this job")
    info = {"sessionId": name}
    if any(not j.done and j.statistics.get("sessionInfo") == info for j in cloud.jobs.all.values()):
        raise invalid("Concurrent jobs in the same session are not allowed")
    job.statistics["sessionInfo"] = info
    return cloud.sessions[_key(job, name)]


def is_abort(sql: str) -> bool:
    return _ABORT.fullmatch(sql) is not None


def abort(cloud: Cloud, job: StoredJob) -> None:
    if cloud.sessions.pop(_key(job, _session_id(job)), None) is None:
        raise invalid("BQ.ABORT_SESSION() needs a session")


def _session_id(job: StoredJob) -> str:
    given = job.settings.get("connectionProperties") or ()
    return next((str(each["value"]) for each in given if each["key"] == "session_id"), "")


def _key(job: StoredJob, name: str) -> tuple[str, ...]:
    return name, job.project, job.location or "US", job.resource["user_email"]
