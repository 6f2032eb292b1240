"""The `jobs` methods."""

from __future__ import annotations

import uuid

from bqsync.sandbox.bigquery.resources import PROJECT
from bqsync.sandbox.cloud import Cloud, dotted
from bqsync.sandbox.errors import ApiError, invalid
from bqsync.sandbox.formats.wire import page_of_rows
from bqsync.sandbox.jobs.queue import KINDS, StoredJob
from bqsync.sandbox.jobs.statements import written_by
from bqsync.sandbox.jobs.submit import submit
from bqsync.sandbox.warehouse import TableId
from bqsync.sandbox.web.messages import HttpReply, HttpRequest, Json, omit, pick
from bqsync.sandbox.web.paging import page
from bqsync.sandbox.web.routing import CallSubject, Routes

route = Routes[Cloud](PROJECT)

_DEFAULT_WAIT_MS = 10_000
_JOB_SETTINGS = ("dryRun", "labels", "jobTimeoutMs")
_REQUEST_ONLY = ("kind", "location", "maxResults", "timeoutMs", "formatOptions", "requestId")
_RESULT_STATISTICS = (
    *("totalBytesProcessed", "totalBytesBilled", "cacheHit"),
    *("numDmlAffectedRows", "dmlStats", "schema"),
)


def _new_job(request: HttpRequest) -> CallSubject:
    """The subject of a call that starts a job: the object that the job writes."""
    is_query_call = request.path.endswith("/queries")
    configuration = (
        _as_configuration(request.body)
        if is_query_call
        else request.body.get("configuration") or {}
    )
    kind = next((kind for kind in KINDS if kind in configuration), None)
    settings = configuration.get(kind or "") or {}
    written: str | None
    if destination := settings.get("destinationTable"):
        written = dotted(TableId.of(destination))
    elif kind == "query":
        written = written_by(settings.get("query") or "", request.args["project"])
    else:
        written = (settings.get("destinationUris") or [settings.get("destinationUri", "")])[0]
    return CallSubject(written or "", written is not None and not configuration.get("dryRun"), kind)


def _existing_job(request: HttpRequest) -> CallSubject:
    return CallSubject(request.args["job"], mutates=request.verb != "GET")


@route("POST /jobs", "jobs.insert", "bigquery.jobs.create", _new_job)
def insert(cloud: Cloud, request: HttpRequest) -> Json:
    return submit(cloud, request.args["project"], request.body, request.media).resource


@route("GET /jobs/<job>", "jobs.get", "bigquery.jobs.get", _existing_job)
def get(cloud: Cloud, request: HttpRequest) -> Json:
    job = _find(cloud, request)
    cloud.jobs.poll(job)
    return job.resource


@route("POST /jobs/<job>/cancel", "jobs.cancel", "bigquery.jobs.update", _existing_job)
def cancel(cloud: Cloud, request: HttpRequest) -> Json:
    job = _find(cloud, request)
    if job.kind != "copy":
        cloud.jobs.end(job, ApiError(400, "stopped", "Job execution was cancelled"))
    return {"kind": "bigquery#jobCancelResponse", "job": job.resource}


@route("GET /jobs", "jobs.list", "bigquery.jobs.list")
def list_jobs(cloud: Cloud, request: HttpRequest) -> Json:
    project, everyone = request.args["project"], request.flag("allUsers")
    if everyone:
        cloud.permissions.require("bigquery.jobs.listAll", project)
    states = [state.upper() for state in request.repeated("stateFilter")]
    earliest, latest = (
        request.number("minCreationTime", 0),
        request.number("maxCreationTime", 2**63),
    )
    newest_first = {
        f"{2**63 - job.created_ms} {job.id}": job.resource
        for job in cloud.jobs.all.values()
        if job.project == project
        and (everyone or job.resource["user_email"] == cloud.settings.caller_email)
        and (not states or job.resource["status"]["state"] in states)
        and earliest <= job.created_ms <= latest
        and job.statistics.get("parentJobId") == request.params.get("parentJobId")
    }
    hidden = () if request.params.get("projection") == "full" else ("configuration", "status")

    def summary(key: str) -> Json:
        resource = newest_first[key]
        return omit(resource, *hidden) | pick(resource["status"], "state", "errorResult")

    items = page(request, "jobs", newest_first, summary, cloud.settings.page_size)
    return {"kind": "bigquery#jobList", **items}


@route("POST /queries", "jobs.query", "bigquery.jobs.create", _new_job)
def query(cloud: Cloud, request: HttpRequest) -> Json | HttpReply:
    body, project = request.body, request.args["project"]
    # A repeated requestId names the same job, so that a resent statement runs once.
    job_id = f"job_{uuid.uuid5(uuid.NAMESPACE_OID, body.get('requestId') or uuid.uuid4().hex).hex}"
    job = cloud.jobs.all.get((project, job_id))
    if job is None:
        reference = {"jobId": job_id, **pick(body, "location")}
        configuration = _as_configuration(body)
        job = submit(cloud, project, {"jobReference": reference, "configuration": configuration})
    format_options = {f"formatOptions.{k}": v for k, v in (body.get("formatOptions") or {}).items()}
    options = pick(body, "maxResults", "timeoutMs") | format_options
    return _results(cloud, job, options, "bigquery#queryResponse")


@route("GET /queries/<job>", "jobs.getQueryResults", "bigquery.jobs.get", _existing_job)
def get_query_results(cloud: Cloud, request: HttpRequest) -> Json | HttpReply:
    job = _find(cloud, request)
    if job.kind != "query":
        raise invalid(f"Job {job.id} is not a query")
    return _results(cloud, job, request.params, "bigquery#getQueryResultsResponse")


def _as_configuration(query_request: Json) -> Json:
    settings = omit(query_request, *_JOB_SETTINGS, *_REQUEST_ONLY)
    return {"query": settings, **pick(query_request, *_JOB_SETTINGS)}


def _find(cloud: Cloud, request: HttpRequest) -> StoredJob:
    args = request.args
    return cloud.jobs.find(args["project"], args["job"], request.params.get("location"))


def _results(cloud: Cloud, job: StoredJob, options: Json, kind: str) -> Json | HttpReply:
    # Sleeping would not advance a test's virtual clock.
    if not job.done and cloud.has_real_clock:
        patience = int(options.get("timeoutMs", _DEFAULT_WAIT_MS)) / 1000
        cloud.pause(min(patience, job.due - cloud.clock() + 0.001))
        cloud.jobs.settle()
    if job.error:
        return HttpReply.of_error(job.error)
    reply = {"kind": kind, "jobReference": job.resource["jobReference"], "jobComplete": job.done}
    if job.done:
        reply |= {"location": job.location, "totalRows": "0"}
        reply |= pick(job.statistics, "creationTime", "startTime", "endTime")
        reply |= pick(job.statistics["query"], *_RESULT_STATISTICS)
    if job.rows is not None:
        reply |= {"schema": {"fields": job.rows.fields}, **page_of_rows(job.rows, options)}
    return reply
