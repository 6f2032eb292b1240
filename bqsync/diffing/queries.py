"""Run the queries of one side, as that side's identity, and perhaps in a BigQuery session."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from typing import TypeVar

from bqsync.errors import BqsyncError
from bqsync.gcp.connection import Connection
from bqsync.gcp.jobs import Job, JobId, query_settings
from bqsync.model.actions import Query
from bqsync.model.names import DatasetName
from bqsync.model.schema import Json
from bqsync.session.jobs import MASKED, JobOrder
from bqsync.session.scheduler import Fork, Work
from bqsync.session.session import Session
from bqsync.sql.templates import render

_Result = TypeVar("_Result")


@dataclass
class Queries:
    """The queries of one side of one comparison. Each has the location and the key of `like`.

    `dataset` is the pair's destination, and `name` makes the ids of the jobs unique.
    """

    session: Session
    dataset: DatasetName
    like: Query
    name: str
    size_bytes: int = 0
    row_filtered: bool = False
    _numbers: Iterator[int] = field(default_factory=count)

    def rows(self, template: str, **values: object) -> Work[list[Json]]:
        """Run a template, and return its rows. Raises BqsyncError."""
        job = yield from self._run(replace(self.like, sql=render(template, **values)))
        return list(self.connection.jobs.rows(job.id))

    def dry_run(self, sql: str) -> Json:
        """Return a query's statistics, which are free. Raises BqsyncError if it is refused."""
        job = self.session.jobs.dry_run(self.dataset, replace(self.like, sql=sql))
        if job.error:
            raise job.error
        return dict(job.statistics.get("query", {}))

    def start_session(self, create_table: str) -> Work[None]:
        """Run all further queries in a new session, after this statement."""
        job = yield from self._run(replace(self.like, sql=render("diff/start_session"), session=""))
        if not (started := job.statistics.get("sessionInfo", {}).get("sessionId")):
            raise BqsyncError(f"job {job.id.name} started no BigQuery session")
        self.like = replace(self.like, session=started)
        yield from self._run(self._statement(create_table))

    def end_session(self) -> None:
        """Drop the session and its table. Failing that, BigQuery does after a day."""
        if self.like.session:
            project = self.session.settings.job_project(self.dataset, self.like.reads_source)
            name = self.session.run.job(self.dataset, f"diff {self.name} end", 1)
            settings = query_settings(self._statement(render("diff/end_session")))
            # It is free, and must run although the budget is spent or the run is stopping.
            with suppress(BqsyncError):
                job = JobId(project, self.like.location, name)
                self.connection.jobs.start(job, {"query": settings})
                self.session.budget.spend(jobs=1)
            self.like = replace(self.like, session=None)

    def _statement(self, sql: str) -> Query:
        """A statement that gives no rows may not name a key for them."""
        return replace(self.like, sql=sql, key=None, key_on_demand=None)

    def _run(self, query: Query) -> Work[Job]:
        order = JobOrder(
            step=f"diff {self.name} {next(self._numbers)}",
            dataset=self.dataset,
            location=query.location,
            reads_source=query.reads_source,
        )
        job = yield from self.session.jobs.query(order, lambda _: query, self.size_bytes)
        if job.masked:
            raise BqsyncError(f"{MASKED}, or --ignore those columns")
        self.row_filtered |= job.row_filtered
        return job

    @property
    def connection(self) -> Connection:
        connection = self.session.connection
        return connection.source if self.like.reads_source else connection


def side_by_side(works: Sequence[Work[_Result]]) -> Work[list[_Result]]:
    """Run these at the same time, and return their results in order."""
    results: dict[int, _Result] = {}

    def collect(number: int) -> Work[None]:
        results[number] = yield from works[number]

    yield Fork([collect(number) for number in range(len(works))])
    return [results[number] for number in range(len(works))]
