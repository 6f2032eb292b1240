"""Jobs from INFORMATION_SCHEMA.JOBS, with one query for each project and region."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from operator import itemgetter

from bqsync.errors import Failure, ServiceError
from bqsync.gcp.connection import Connection
from bqsync.gcp.jobs import JOB_LABELS, JobId
from bqsync.insights.history.jobs import (
    REFRESH_PREFIX,
    Coverage,
    HistoryJob,
    HistoryRequest,
    JobStream,
    destination_table,
    referenced_tables,
)
from bqsync.insights.queries import PreparedQuery, explain
from bqsync.model.names import ObjectName
from bqsync.model.schema import Json
from bqsync.sql.templates import render

RETENTION_DAYS = 180

# The longest that a continuous query runs.
_LONGEST_JOB_DAYS = 150
# No column names the source of a copy or an extract, so each takes a call.
_LOOKUPS_PER_QUERY = 2_000
# Jobs name the same tables again and again, so this many of their lists are read only once.
_LISTS_KEPT = 4_096
_TABLE_IDS = itemgetter("project_id", "dataset_id", "table_id")


def project_streams(request: HistoryRequest) -> Iterator[JobStream]:
    for project in request.settings.projects:
        for region in request.regions:
            yield project_stream(request, project, region)


def project_stream(
    request: HistoryRequest,
    project: str,
    region: str,
    organization_of: str | None = None,
    *,
    by_name: bool = False,
) -> JobStream:
    """Return a project's jobs: from its own view, or from that of a project's organization.

    `by_name` keeps only the jobs whose SQL holds one of the request's names.
    """
    statement = history_query(
        request,
        "job_history",
        organization_of or project,
        region,
        in_organization=bool(organization_of),
        by_name=by_name,
    )
    if by_name:
        names = rf"(?i)\b({'|'.join(sorted(request.names))})\b"
        statement = replace(statement, parameters={**statement.parameters, "names": names})
    if organization_of:
        statement = replace(statement, parameters={**statement.parameters, "project": project})
    return JobStream(
        statement=statement,
        permissions=f"bigquery.jobs.listAll on {project}, "
        f"and bigquery.jobs.create on {statement.project}",
        jobs=_RegionHistory(request.connection, request.coverage, statement, project).jobs,
    )


def history_query(
    request: HistoryRequest,
    template: str,
    project: str,
    region: str,
    *,
    in_organization: bool,
    by_name: bool = False,
) -> PreparedQuery:
    settings, coverage = request.settings, request.coverage
    allowed, denied = settings.users.parameters()
    datasets = {*request.datasets, *(name.parent for name in request.base_tables)}
    sql = render(
        template,
        project=project,
        region=region,
        datasets=sorted(map(str, datasets)) if in_organization else [],
        by_name=by_name,
        every_project=request.is_exhaustive,
        lookback_days=_LONGEST_JOB_DAYS if request.with_running else 0,
        own_label=next(iter(JOB_LABELS)),
        refresh_prefix=REFRESH_PREFIX,
        allowed=allowed,
        denied=denied,
    )
    location = region.removeprefix("region-")
    # A project that was not named never pays for the query.
    payer = project if project in settings.projects else settings.job_project
    return PreparedQuery(
        subject=f"the jobs of {'the organization' if in_organization else project} in {region}",
        project=settings.analysis_project or payer,
        location=location.upper() if location in ("us", "eu") else location,
        text=sql,
        parameters={"since": coverage.since, "until": coverage.until, **allowed, **denied},
    )


def job_of(row: Json, project: str) -> HistoryJob:
    labels, dialect = row.get("labels"), row.get("query_dialect")
    return HistoryJob(
        project=project,
        id=row.get("job_id") or "",
        user=row["user_email"] or row["principal_subject"] or "",
        time=row["creation_time"],
        ended=row.get("end_time"),
        labels={label["key"]: label["value"] for label in labels} if labels else None,
        sql=row["query"] or "",
        is_legacy="LEGACY" in dialect if dialect else None,
        is_cached=bool(row.get("cache_hit")),
        is_script=row.get("statement_type") == "SCRIPT",
        parent=row["parent_job_id"],
        script=row["session_id"] or row["parent_job_id"],
        destination=destination_table(_table(row["destination_table"])),
        referenced=_referenced(*map(_TABLE_IDS, row["referenced_tables"])),
        bytes_billed=row["total_bytes_billed"] or 0,
    )


@dataclass
class _RegionHistory:
    """Reads one project's jobs in one region, and looks up the sources of copies and extracts."""

    connection: Connection
    coverage: Coverage
    statement: PreparedQuery
    project: str
    lookups: int = 0
    unknown_sources: int = 0
    lookup_problem: str | None = None

    def jobs(self, max_bytes_billed: int | None) -> Iterator[HistoryJob]:
        for row in self.statement.rows(self.connection, max_bytes_billed):
            self.coverage.note_job(self.project, row["creation_time"])
            # A continuous query ends only with an error. It counts at the last time that it ran.
            if row["continuous"]:
                last = min(row["end_time"] or self.coverage.until, self.coverage.until)
                yield replace(job_of(row, self.project), time=last)
            elif row["error_reason"]:
                yield replace(job_of(row, self.project), has_failed=True)
            elif row["job_type"] in ("COPY", "EXTRACT"):
                yield replace(job_of(row, self.project), referenced=self._sources(row["job_id"]))
            else:
                yield job_of(row, self.project)
        if self.unknown_sources:
            self.coverage.gaps.append(
                f"{self.statement.subject}: what {self.unknown_sources:,} of the copies and "
                f"extracts read is unknown, because {self.lookup_problem or 'they were not found'}"
            )

    def _sources(self, job_id: str) -> tuple[ObjectName, ...]:
        configuration = self._configuration(job_id)
        details = configuration.get("copy") or configuration.get("extract") or {}
        self.unknown_sources += not details
        tables = details.get("sourceTables") or [details.get("sourceTable")]
        if model := details.get("sourceModel"):
            return (ObjectName.of(model, "modelId"),)
        return referenced_tables(ObjectName.of(table) for table in tables if table)

    def _configuration(self, job_id: str) -> Json:
        self.lookups += 1
        if self.lookups > _LOOKUPS_PER_QUERY and not self.lookup_problem:
            self.lookup_problem = (
                "there are too many to look up; narrow --since, or use the audit logs"
            )
        if self.lookup_problem:
            return {}
        try:
            job = self.connection.jobs.get(
                JobId(self.project, self.statement.location or "", job_id)
            )
        except ServiceError as error:
            verb = "was denied" if error.failure is Failure.DENIED else "failed"
            self.lookup_problem = explain(f"a lookup {verb}", error, "bigquery.jobs.get")
            return {}
        return job.configuration if job else {}


@lru_cache(maxsize=_LISTS_KEPT)
def _referenced(*tables: tuple[str, str, str]) -> tuple[ObjectName, ...]:
    return referenced_tables(ObjectName(*ids) for ids in tables if ids[-1])


def _table(cell: Json | None) -> ObjectName | None:
    if not cell or not cell["table_id"]:
        return None
    return ObjectName(*_TABLE_IDS(cell))
