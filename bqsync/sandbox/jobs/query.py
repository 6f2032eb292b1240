"""Query jobs: the engine runs the SQL, and this module reports it as BigQuery would."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from bqsync.sandbox.cloud import Cloud, dotted
from bqsync.sandbox.conditions.callers import token_holder
from bqsync.sandbox.conditions.keys import key_in
from bqsync.sandbox.engine import QueryDestination, QueryReply, QueryRequest
from bqsync.sandbox.errors import ApiError, invalid
from bqsync.sandbox.jobs import sessions
from bqsync.sandbox.jobs.destination import KEY_SETTING, check_write
from bqsync.sandbox.jobs.queue import Effect, StoredJob
from bqsync.sandbox.jobs.statements import dml_targets
from bqsync.sandbox.warehouse import TableId
from bqsync.sandbox.web.messages import Json, pick, required

_LONGEST_QUERY = 1 << 20
_MOST_PARAMETERS = 10_000
_RESULTS_DATASET = "_query_results"
_TEMPORARY_DATASET = "_script"


def dry_run(cloud: Cloud, job: StoredJob) -> Json:
    result = cloud.engine.run(replace(_query_of(cloud, job), dry_run=True))
    _require_permissions(cloud, result)
    job.run_in(result.location)
    return _statistics(result)


def prepare(cloud: Cloud, job: StoredJob, at_once: bool) -> Effect:
    query = _query_of(cloud, job)
    if sessions.is_abort(query.sql):
        sessions.abort(cloud, job)
        return lambda: _statistics(QueryReply(statement_type="SCRIPT"))
    must_locate = job.location is None and (query.kms_key or not at_once or cloud.current_fault)
    if must_locate or cloud.permissions.is_limited or cloud.quotas.enabled:
        _check_by_dry_run(cloud, job, query)
    cloud.keys.check(query.kms_key, job.location or "US", job.project)
    is_select = query.sql.lstrip().upper().startswith(("SELECT", "WITH"))
    if cloud.settings.queries_need_keys and is_select and not query.kms_key:
        raise invalid(
            "Your administrator requires that you specify an encryption key for queries in "
            f"project {job.project}."
        )
    if query.destination:
        check_write(cloud, query.destination.table.split_decorator()[0])
    for table in dml_targets(query.sql, job.project):
        cloud.permissions.require("bigquery.tables.updateData", table)
        cloud.quotas.spend("dml_per_table_per_10s", table)
    return lambda: _run(cloud, job, query)


def _query_of(cloud: Cloud, job: StoredJob) -> QueryRequest:
    settings = job.settings
    sql, parameters = required(settings, "query"), settings.get("queryParameters") or []
    if len(sql) > _LONGEST_QUERY or len(parameters) > _MOST_PARAMETERS:
        raise invalid("The query is too large: over 1 MB of text, or 10,000 parameters")
    destination = None
    if settings.get("destinationTable"):
        destination = QueryDestination(
            TableId.of(settings["destinationTable"]),
            settings.get("createDisposition") or "CREATE_IF_NEEDED",
            settings.get("writeDisposition") or "WRITE_EMPTY",
            settings,
        )
    cap = settings.get("maximumBytesBilled")
    return QueryRequest(
        sql=sql,
        project=job.project,
        location=job.location,
        default_dataset=settings.get("defaultDataset"),
        parameters=parameters,
        legacy=settings.get("useLegacySql") is not False,
        caller=cloud.settings.caller_email,
        destination=destination,
        maximum_bytes_billed=None if cap is None else int(cap),
        kms_key=key_in(settings, KEY_SETTING),
        allows=cloud.permissions.allows,
        spend_update=lambda name: cloud.spend_table_update(name, cloud.warehouse.find_table(name)),
        wait=cloud.wait,
        session_tables=sessions.tables_of(cloud, job),
    )


def _check_by_dry_run(cloud: Cloud, job: StoredJob, query: QueryRequest) -> None:
    """Do a dry run, for the checks that must come before the query has any effect."""
    preview = None
    # If the SQL is wrong, the real run will say so.
    with suppress(ApiError):
        preview = cloud.engine.run(replace(query, dry_run=True))
    if preview:
        job.run_in(preview.location)
        _require_permissions(cloud, preview)
        cloud.quotas.spend("query_bytes_per_day", job.project, preview.bytes_processed)


def _require_permissions(cloud: Cloud, result: QueryReply) -> None:
    for table_id in (*result.referenced_tables, *result.referenced_views):
        if table_id.dataset != _TEMPORARY_DATASET:
            cloud.permissions.require("bigquery.tables.getData", dotted(table_id))
    for dataset in result.described_datasets if token_holder() else ():
        for permission in ("bigquery.tables.list", "bigquery.tables.get"):
            cloud.permissions.require(permission, dataset)
    for permission, resource in result.needs:
        cloud.permissions.require(permission, resource)
    if result.target and result.ddl_operation and result.target.dataset != _TEMPORARY_DATASET:
        verb = {"DROP": "delete", "ALTER": "update"}.get(result.ddl_operation, "create")
        is_routine = result.statement_type.endswith(("_FUNCTION", "_PROCEDURE"))
        collection = "routines" if is_routine else "tables"
        cloud.permissions.require(f"bigquery.{collection}.{verb}", dotted(result.target))
    for child in result.children:
        _require_permissions(cloud, child)


def _run(cloud: Cloud, job: StoredJob, query: QueryRequest) -> Json:
    result = cloud.engine.run(query)
    usage = cloud.usage
    usage.table_bytes_scanned += result.table_bytes_processed
    usage.metadata_bytes_scanned += result.bytes_processed - result.table_bytes_processed
    usage.bytes_billed += result.bytes_billed
    _adopt(cloud, job, result)
    for number, statement in enumerate(result.children):
        configuration = {
            "query": {"query": statement.sql, "useLegacySql": False},
            **pick(job.resource["configuration"], "labels"),
        }
        child_id, user = f"script_job_{job.id}_{number}", job.resource["user_email"]
        child = StoredJob.new(job.project, child_id, configuration, user, cloud.warehouse.tick())
        _adopt(cloud, child, statement)
        child.statistics.update(_statistics(statement), parentJobId=job.id)
        child.mark_done(cloud.warehouse.tick())
        cloud.jobs.record(child)
    return _statistics(result)


def _adopt(cloud: Cloud, job: StoredJob, result: QueryReply) -> None:
    job.run_in(result.location)
    job.rows = result.rows
    job.views_read, job.columns_read = list(result.referenced_views), dict(result.columns_read)
    if result.target and not result.statement_type.endswith(("FUNCTION", "PROCEDURE")):
        job.settings.setdefault("destinationTable", result.target.reference())
    elif result.rows is not None:
        anonymous = TableId(job.project, _RESULTS_DATASET, f"anon_{job.id}".replace("-", "_"))
        cloud.jobs.results[anonymous] = result.rows
        job.settings["destinationTable"] = anonymous.reference()


def _statistics(result: QueryReply) -> Json:
    details = result.statistics()
    statistics = {
        "query": details,
        **pick(details, "totalBytesProcessed"),
        **security_flags(result),
    }
    if result.children:
        statistics["numChildJobs"] = str(len(result.children))
    return statistics


def security_flags(result: QueryReply) -> Json:
    flags: Json = {}
    if result.row_security_applied:
        flags["rowLevelSecurityStatistics"] = {"rowLevelSecurityApplied": True}
    if result.masking_applied:
        flags["dataMaskingStatistics"] = {"dataMaskingApplied": True}
    return flags
