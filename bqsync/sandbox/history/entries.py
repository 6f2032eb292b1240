"""Cloud Logging's `entries` methods."""

from __future__ import annotations

from itertools import islice

from bqsync.sandbox.cloud import Cloud
from bqsync.sandbox.history.audit import audit_entries
from bqsync.sandbox.history.filters import compile_filter
from bqsync.sandbox.web.messages import Json, Request, epoch_ms, pick, required, timestamp
from bqsync.sandbox.web.routing import Routes, Subject

route = Routes[Cloud]("/v2/entries")

_RETENTION_MS = 30 * 86_400_000
_LARGEST_PAGE = 1000
# The second page is empty, and every fifth after it. An empty page with a token is not the end.
_EMPTY_PAGE_CYCLE = 5


def _projects(request: Request) -> list[str]:
    names = request.body.get("resourceNames") or []
    return [
        *(name.removeprefix("projects/") for name in names),
        *request.body.get("projectIds", []),
    ]


def _reading(request: Request) -> Subject:
    return Subject(",".join(_projects(request)), mutates=False)


@route("POST :list", "entries.list", subject=_reading)
def list_entries(cloud: Cloud, request: Request) -> Json:
    body, projects = request.body, _projects(request) or required(request.body, "resourceNames")
    for project in projects:
        cloud.permissions.require("logging.logEntries.list", project)
        cloud.permissions.require("logging.privateLogEntries.list", project)
    cloud.quotas.spend("log_reads_per_minute", projects[0])
    matches = compile_filter(body.get("filter") or "")
    page_number, start = map(int, (body.get("pageToken") or "0:0").split(":"))
    if page_number % _EMPTY_PAGE_CYCLE == 1:
        return {"nextPageToken": f"{page_number + 1}:{start}"}
    entries = _retained(cloud, set(projects))
    if "desc" in body.get("orderBy", ""):
        entries.reverse()
    size = min(int(body.get("pageSize") or cloud.settings.page_size), _LARGEST_PAGE)
    found = list(
        islice((at for at in range(start, len(entries)) if matches(entries[at])), size + 1)
    )
    reply: Json = {"entries": [entries[at] for at in found[:size]]} if found else {}
    if len(found) > size:
        reply["nextPageToken"] = f"{page_number + 1}:{found[size]}"
    return reply


@route("POST :write", "entries.write", "logging.logEntries.create")
def write_entries(cloud: Cloud, request: Request) -> Json:
    shared = pick(request.body, "logName", "resource", "labels")
    shared["timestamp"] = timestamp(cloud.warehouse.tick())
    entries = [shared | entry for entry in required(request.body, "entries")]
    for entry in entries:
        required(entry, "logName")
        epoch_ms(entry["timestamp"])
    cloud.log_entries += entries
    return {}


def _retained(cloud: Cloud, projects: set[str]) -> list[Json]:
    written = [entry for entry in cloud.log_entries if entry["logName"].split("/")[1] in projects]
    earliest_ms = cloud.warehouse.now_ms() - _RETENTION_MS
    timed = [(epoch_ms(e["timestamp"]), e) for e in audit_entries(cloud, projects) + written]
    return [entry for at, entry in sorted(timed, key=lambda pair: pair[0]) if at >= earliest_ms]
