"""What a check works with: datasets of its own, made on first use, and short ways to use them."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, count
from typing import Any

from bqsync.config.commands import SelfTestSpec
from bqsync.config.settings import Settings
from bqsync.config.spec import Spec
from bqsync.diagnosis.assumptions.registry import NotGivenError, NotHeldError, expect
from bqsync.errors import BqsyncError, Failure, PreflightError, ServiceError
from bqsync.gcp.connection import Connection
from bqsync.gcp.jobs import Job, JobId, query_settings
from bqsync.kinds.scheduled_query import create_disabled
from bqsync.model.actions import Query
from bqsync.model.commands import iam_member
from bqsync.model.names import DatasetName, Folder, ObjectName, same_location
from bqsync.model.objects import Kind, Object, Partitions, RowPolicy
from bqsync.model.plan import Outcome
from bqsync.model.proof import Proof, Verdict
from bqsync.model.results import SyncResult
from bqsync.model.schema import Fields, Json
from bqsync.model.scratch import RunId, files_root
from bqsync.session.jobs import JobOrder
from bqsync.session.scheduler import StoppedError
from bqsync.session.session import BaseSession
from bqsync.sql import metadata
from bqsync.sql.metadata import caller_query
from bqsync.sql.templates import identifier, render

PREFIX = "bqsync_self_test_"
EXPIRY_HOURS = 24
# The role of a dataset that may have a scheduled query, whose display name is the dataset's name.
SCHEDULE = "schedule"
BY_DAY = {"type": "DAY", "field": "day"}
_PLACEHOLDER = re.compile(r"(?<!')\{(\w*)\}")
_PREVENTED = re.compile(
    r"Access Denied|daily quotas|--max-bytes-billed|check the network|VPC Service Controls"
    r"|billing|rate ?limit|(backend|internal) ?error|Cloud KMS|--query-cmek",
    re.IGNORECASE,
)


@dataclass(frozen=True, kw_only=True)
class Workspace:
    """What the checks of one self-test share. `datasets` is all that they may write to."""

    spec: SelfTestSpec
    settings: Settings
    connection: Connection
    run: RunId
    sync: Callable[[Spec], SyncResult]
    verify: Callable[[Spec], Proof]
    datasets: set[DatasetName] = field(default_factory=set)

    def folder(self, bucket: Folder) -> Folder:
        return files_root(bucket).child(f"{PREFIX}{self.run}")

    def schedules(self, dataset: DatasetName, location: str) -> list[Json]:
        """Return the scheduled queries that were created for a scratch dataset."""
        return [
            config
            for config in self.connection.transfers.queries(dataset.project, location)
            if config["displayName"] == config.get("destinationDatasetId") == dataset.dataset
        ]


class Scratch:
    """The datasets and jobs of one check.

    In SQL, `{t}` stands for the table `t` of the `source` dataset, and `{}` for that dataset. A
    property that needs an option raises NotGivenError, so a check should read it first.
    """

    def __init__(self, workspace: Workspace, number: int, max_bytes_billed: int | None) -> None:
        self._workspace, self._spec, self._number = workspace, workspace.spec, number
        self.connection, self.catalog = workspace.connection, workspace.connection.catalog
        self.location = self._spec.location
        self._project = self._spec.analysis_project or self._spec.project
        self.session = BaseSession(self.connection, lambda *_: self._project, max_bytes_billed)
        self._steps = count()

    @cached_property
    def source(self) -> DatasetName:
        return self.dataset("source")

    @cached_property
    def destination(self) -> DatasetName:
        return self.dataset("destination")

    @cached_property
    def elsewhere(self) -> DatasetName:
        """A destination in the second location."""
        location = _given(self._spec.second_location, "--dst-location, a second location")
        return self.dataset("elsewhere", location=location)

    @property
    def key(self) -> str:
        return _given(self._workspace.settings.test_key, "--test-key")

    @property
    def tag(self) -> str:
        return _given(self._workspace.settings.test_tag, "--test-tag")

    @property
    def cloud_connection(self) -> str:
        """The first connection that `--connection` names in the source's location."""
        named = chain.from_iterable(self._workspace.settings.connections.items())
        here = (name for name in named if same_location(name.rsplit(".", 2)[1], self.location))
        return _given(next(here, None), "--connection, with one in the source's location")

    @property
    def folder(self) -> Folder:
        """A folder in the source's location."""
        _given(self._spec.src_bucket, "--src-bucket")
        return self._folder(self._workspace.settings.buckets[0])

    @property
    def buckets(self) -> Json:
        """The options that send a sync's rows through the buckets."""
        settings = self._workspace.settings
        given = self._spec.second_location and (self._spec.src_bucket or self._spec.dst_bucket)
        _given(given, "--dst-location, --src-bucket and --dst-bucket")
        buckets = {"src_bucket": settings.src_bucket, "dst_bucket": settings.dst_bucket}
        return {option: str(self._folder(bucket)) for option, bucket in buckets.items() if bucket}

    @cached_property
    def caller(self) -> str:
        """The caller, as an IAM member."""
        return iam_member(self.rows(caller_query())[0]["email"])

    def needs(self, *_: object) -> None:
        """Do nothing. Reading the arguments stops a check before it has created anything."""

    def dataset(self, role: str, **resource: object) -> DatasetName:
        """Create a dataset whose tables expire."""
        name = DatasetName(
            self._spec.project, f"{PREFIX}{self._workspace.run}_{self._number}_{role}"
        )
        # Noted first, so that it is removed even if the reply is lost.
        self._workspace.datasets.add(name)
        defaults = {
            "location": self.location,
            "description": "Scratch data of bqsync doctor --self-test. It is safe to delete.",
            "defaultTableExpirationMs": str(EXPIRY_HOURS * 3_600_000),
        }
        try:
            self.catalog.create_dataset(name, defaults | resource)
        except ServiceError as error:
            if error.failure not in (Failure.EXISTS, Failure.TRANSIENT):
                self._workspace.datasets.discard(name)
            if error.failure is not Failure.EXISTS:
                raise PreflightError(f"could not create the dataset {name}: {error}") from error
        return name

    def table(
        self, name: str, columns: str | Fields, values: str = "", **resource: object
    ) -> ObjectName:
        """Create a table from API fields, or from text such as "id INT64, day DATE"."""
        if isinstance(columns, str):
            pairs = (column.split() for column in columns.split(","))
            columns = [{"name": column, "type": kind} for column, kind in pairs]
        table = self.source.child(name)
        self.catalog.create_table(table, {"schema": {"fields": list(columns)}, **resource})
        if values:
            self.run(f"INSERT INTO {{{name}}} VALUES {values}")
        return table

    def days(self, name: str = "t") -> ObjectName:
        """Create a table with one row in each of three partitions, one of them NULL."""
        values = "(1, DATE '2024-01-01'), (2, DATE '2024-01-02'), (3, NULL)"
        return self.table(name, "id INT64, day DATE", values, timePartitioning=BY_DAY)

    def remote_function(self, name: str) -> Json:
        """Create a function with the connection, and read it back. Nothing ever calls it."""
        project, location, own_name = self.cloud_connection.rsplit(".", 2)
        options = {
            "connection": f"projects/{project}/locations/{location}/connections/{own_name}",
            "endpoint": f"https://us-central1-{project}.cloudfunctions.net/bqsync-self-test",
        }
        resource = {"routineType": "SCALAR_FUNCTION", "returnType": {"typeKind": "INT64"}}
        function = self.source.child(name)
        self.catalog.put_routine(
            function, resource | {"remoteFunctionOptions": options}, exists=False
        )
        return self.catalog.routine(function) or {}

    def schedule(self, config: Json) -> tuple[Json, Json]:
        """Create a disabled scheduled query as a sync does. Return it as sent, and as listed."""
        transfers = self.connection.transfers
        try:
            # Without this right the query could not be found again, to be deleted.
            transfers.queries(self._spec.project, self.location)
            dataset = self.dataset(SCHEDULE)
            name = dataset.dataset
            sent = config | {"displayName": name, "destinationDatasetId": name}
            create_disabled(
                transfers, dataset, self.location, sent, lambda c: c["displayName"] == name
            )
        except ServiceError as error:
            # A person's first scheduled query needs a consent that only the console can give.
            if error.failure is Failure.DENIED or "credential" in str(error).lower():
                raise NotGivenError(
                    "it needs the Data Transfer API, and a caller who may schedule queries"
                ) from error
            raise
        listed = self._workspace.schedules(dataset, self.location)
        expect(len(listed) == 1, "it was not listed once")
        return sent, listed[0]

    def read(self, table: ObjectName) -> Object:
        resource = self.catalog.table(table)
        if resource is None:
            raise NotHeldError("a table that should exist does not")
        return Object(table, Kind.of_table(resource["type"]), resource)

    def patch(self, table: ObjectName, **changes: object) -> None:
        self.catalog.patch_table(table, changes, etag=None)

    def partitions(self, table: ObjectName) -> Partitions:
        rows = self.rows(metadata.partitions_query(table.parent, [table.name]))
        return metadata.read_partitions(rows)[table.name]

    def add_policy(self, table: ObjectName, predicate: str = "TRUE") -> RowPolicy:
        """Add a row policy whose only grantee is the caller."""
        policy = RowPolicy(f"policy_{next(self._steps)}", predicate, (self.caller,))
        self.catalog.put_row_policy(table, policy, exists=False)
        return policy

    def clone(self, table: ObjectName) -> ObjectName:
        """Clone a table into the destination, as a backup does."""
        clone = self.destination.child(f"clone_{next(self._steps)}")
        expiry = int(self.read(table).resource["expirationTime"])
        self.run(metadata.backup_statement(table=table, clone=clone, expires_ms=expiry))
        return clone

    def sql(self, text: str) -> str:
        """Put full names in place of `{}` and `{name}`."""
        return _PLACEHOLDER.sub(
            lambda found: identifier(self.source.child(found[1]) if found[1] else self.source), text
        )

    def run(self, sql: str, *, key: str | None = None, location: str | None = None) -> Job:
        return self.query(Query(self.sql(sql), location or self.location, key))

    def query(self, query: Query) -> Job:
        work = self.session.jobs.query(self._order(query.location), lambda _: query)
        return self.session.scheduler.complete(work)

    @contextmanager
    def bigquery_session(self, key: str | None = None) -> Iterator[Callable[[str], Query]]:
        """Start a session as `diff` does, and end it. Yield a function that puts SQL in it."""
        first = Query(render("diff/start_session"), self.location, key, session="")
        started = self.query(first).statistics.get("sessionInfo", {}).get("sessionId")
        expect(started, "no session was started")
        like = Query(render("diff/end_session"), self.location, session=started)
        try:
            yield lambda sql: replace(like, sql=self.sql(sql))
        finally:
            # Failing that, BigQuery ends it after a day.
            with suppress(BqsyncError):
                self.connection.jobs.start(self.job_id(), {"query": query_settings(like)})

    def run_with(self, sql: str, *parameters: Json) -> Job:
        return self.job(query=query_settings(Query(self.sql(sql), self.location), parameters))

    def rows(self, sql: str, *, location: str | None = None) -> list[Json]:
        return list(self.connection.jobs.rows(self.run(sql, location=location).id))

    def dry_run(self, sql: str | Query) -> Job:
        query = sql if isinstance(sql, Query) else Query(self.sql(sql), self.location)
        return self.connection.jobs.dry_run(self._project, query)

    def job(self, **configuration: Json) -> Job:
        """Run a job that is given as the API's JSON, as in `job(extract={...})`."""
        work = self.session.jobs.job(self._order(self.location), lambda _: configuration)
        return self.session.scheduler.complete(work)

    def job_id(self) -> JobId:
        """Return an id that no job has."""
        name = self.session.run.job(self.source, str(next(self._steps)), 0)
        return JobId(self._project, self.location, name)

    def copy(self, source: ObjectName, destination: ObjectName, **settings: object) -> Job:
        ends = {"sourceTables": [source.reference()], "destinationTable": destination.reference()}
        return self.job(copy=ends | settings)

    def extract(self, table: ObjectName) -> list[str]:
        """Extract a table as Avro, and return the pattern of its files."""
        uris = [f"{self.folder}{next(self._steps)}-*.avro"]
        files = {"destinationUris": uris, "destinationFormat": "AVRO"}
        self.job(extract={"sourceTable": table.reference(), **files})
        return uris

    def load(self, source: ObjectName, destination: ObjectName, **settings: object) -> Job:
        """Extract a table as Avro, and load the files."""
        ends = {"sourceUris": self.extract(source), "destinationTable": destination.reference()}
        return self.job(load={"sourceFormat": "AVRO", **ends, **settings})

    def sync(self, destination: DatasetName, **options: Any) -> dict[str, Outcome]:
        """Sync the source, which must succeed. Return the outcomes, by the name of the object."""
        result = self._workspace.sync(self.spec(destination, **options))
        self.session.budget.spend(jobs=result.cost.jobs, billed=result.cost.bytes_billed)
        if result.interrupted:
            raise StoppedError("the run was interrupted")
        if faults := [outcome for outcome in result.outcomes if outcome.state.is_fault]:
            raise _fault("a sync failed", [outcome.reason for outcome in faults])
        return {str(o.subject.name).rpartition(".")[2]: o for o in result.outcomes}

    def verify(self, destination: DatasetName, **options: Any) -> None:
        """Fail the check unless `verify` finds the destination equal to the source."""
        proof = self._workspace.verify(self.spec(destination, **options))
        self.session.budget.spend(jobs=proof.cost.jobs, billed=proof.cost.bytes_billed)
        if proof.verdict is not Verdict.EQUAL:
            reasons = [reason for found in proof.objects for reason in found.reasons]
            raise _fault(f"the verdict of verify was '{proof.verdict}'", reasons)
        expect(proof.objects, "verify compared nothing")

    def spec(self, destination: DatasetName, **options: Any) -> Spec:
        budget = self.session.budget
        defaults: dict[str, Any] = {
            "pairs": [f"{self.source}={destination}"],
            "max_bytes_billed": None if budget.cap is None else max(budget.cap - budget.billed, 0),
            **dict.fromkeys(("dst_location", "src_bucket", "dst_bucket")),
        }
        return Spec(**{**self._workspace.settings.given, **defaults, **options})

    def _order(self, location: str) -> JobOrder:
        owner = DatasetName(self._spec.project, PREFIX)
        return JobOrder(step=str(next(self._steps)), dataset=owner, location=location)

    def _folder(self, bucket: Folder) -> Folder:
        return self._workspace.folder(bucket).child(str(self._number))


def _given(value: object, options: str) -> str:
    if not value:
        raise NotGivenError(f"it needs {options}")
    return str(value)


def _fault(what: str, reasons: list[str]) -> BqsyncError:
    """An outcome has only text, so that has to tell a denial or a limit from a wrong assumption."""
    detail = "; ".join(reasons)
    return PreflightError(detail) if _PREVENTED.search(detail) else NotHeldError(what, detail)
