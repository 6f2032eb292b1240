"""Find the other projects whose jobs use the datasets, and read their history too."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from bqsync.config.history import Unseen
from bqsync.errors import Failure, ServiceError
from bqsync.insights.history.information_schema import history_query, project_stream
from bqsync.insights.history.jobs import HistoryJob, HistoryRequest, JobStream
from bqsync.insights.queries import PreparedQuery, explain
from bqsync.insights.table_names import shard_group
from bqsync.model.words import counted


def organization_streams(request: HistoryRequest) -> Iterator[JobStream]:
    """Yield a query for each region and source project, as each may have its own organization."""
    homes = sorted({dataset.project for dataset in request.datasets})
    for region in request.regions:
        done = {*request.settings.projects}
        for home in homes if request.is_exhaustive else homes[:1]:
            statement = history_query(
                request, "organization_projects", home, region, in_organization=True
            )
            yield JobStream(
                statement=statement,
                permissions="bigquery.jobs.listAll on the organization, "
                f"and bigquery.jobs.create on {statement.project}",
                jobs=partial(_Organization(request, home, region, done).jobs, statement),
                shows=None if request.settings.organization else Unseen.OTHER_PROJECTS,
            )


class _Organization:
    """Reads one region of the organization that `home` is in. `done` are the projects read."""

    def __init__(self, request: HistoryRequest, home: str, region: str, done: set[str]) -> None:
        self._request, self._home, self._region, self._done = request, home, region, done
        self._coverage = request.coverage

    def jobs(self, statement: PreparedQuery, max_bytes_billed: int | None) -> Iterator[HistoryJob]:
        """Half of `max_bytes_billed` finds the projects, and they share the other half."""
        half = max_bytes_billed and max_bytes_billed // 2
        is_user: dict[str, bool] = {}
        for row in statement.rows(self._request.connection, half):
            project = row["project_id"]
            self._coverage.note_job(project, row["last_job"])
            if project not in self._done:
                is_user[project] = is_user.get(project, False) or bool(row["uses_datasets"])
        self._done.update(is_user)
        for project in is_user:
            read = self._jobs_of_user if is_user[project] else self._jobs_naming_datasets
            yield from read(project, half and half // len(is_user))

    def _jobs_of_user(self, project: str, max_bytes_billed: int | None) -> Iterator[HistoryJob]:
        """Read a project's own history or, if that is denied, what the organization's says."""
        coverage = self._coverage
        stream = project_stream(self._request, project, self._region)
        try:
            yield from stream.jobs(max_bytes_billed)
        except ServiceError as error:
            reason = explain(stream.statement.subject, error, stream.permissions)
            if error.failure is not Failure.DENIED:
                coverage.failures.append(reason)
                return
            coverage.warnings.append(f"jobs of {project} were seen without their SQL; {reason}")
            coverage.unseen.append((Unseen.OTHER_PROJECTS, f"the SQL of {project} was denied"))
            yield from self._jobs_without_sql(project, max_bytes_billed)
        else:
            coverage.organization_projects.append(project)

    def _jobs_naming_datasets(
        self, project: str, max_bytes_billed: int | None
    ) -> Iterator[HistoryJob]:
        """Only its SQL shows that a cached query or a call of a routine used the datasets."""
        request = replace(self._request, with_running=False)
        stream = project_stream(request, project, self._region, by_name=True)
        try:
            yield from stream.jobs(max_bytes_billed)
        except ServiceError as error:
            reason = explain(stream.statement.subject, error, stream.permissions)
            self._coverage.unseen.append((Unseen.OTHER_PROJECTS, reason))

    def _jobs_without_sql(self, project: str, max_bytes_billed: int | None) -> Iterator[HistoryJob]:
        """BigQuery reports a view as its base tables, so a read of those may be of the view."""
        base_tables = {shard_group(name) for name in self._request.base_tables}
        unclear = 0
        stream = project_stream(self._request, project, self._region, self._home)
        for job in stream.jobs(max_bytes_billed):
            unclear += not base_tables.isdisjoint(map(shard_group, job.referenced))
            yield job
        if unclear:
            self._coverage.gaps.append(
                f"{counted(unclear, 'job')} of {project} may have used the views here, since the "
                "same tables were read; that takes their SQL to tell"
            )
