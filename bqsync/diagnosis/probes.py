"""Find out who the caller is and what it may do, by reads, permission tests and dry runs."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from bqsync.errors import BqsyncError, Failure, ServiceError
from bqsync.gcp.connection import Connection
from bqsync.model.actions import Query
from bqsync.model.commands import iam_member
from bqsync.model.diagnosis import Caller, Permission, Side
from bqsync.model.names import DatasetName, Folder, ObjectName
from bqsync.model.objects import Dataset, Kind, Sides
from bqsync.read.permissions import list_tables, sample_tables
from bqsync.session.session import Session
from bqsync.sql.metadata import BY_DRY_RUN, caller_query, permission_probe

# Google denies a call to an API that is not enabled, whatever the caller's roles.
_API_IS_OFF = re.compile("has not been used in project|SERVICE_DISABLED")


class Prober:
    """Tests permissions. BigQuery has no test for those on a dataset, so some stay unknown."""

    def __init__(self, session: Session, all_sides: Sequence[Sides]) -> None:
        self._session, self._settings = session, session.settings
        self._catalog = session.connection.catalog
        self._datasets = {d.name: d for s in all_sides for d in (s.source, s.destination)}
        self._first = self._settings.pairs[0].destination
        self.without_transfer_api: set[str] = set()
        self.creates_backups = False
        if backups := self._settings.backup_dataset:
            with suppress(ServiceError):
                self.creates_backups = self._catalog.dataset(backups) is None
            if self.creates_backups:
                self._datasets.setdefault(backups, Dataset(backups, ""))

    def callers(self) -> list[Caller]:
        two = self._settings.two_identities
        sides: list[Side] = ["source", "destination"] if two else ["destination"]
        return [Caller(side, self._member(side)) for side in sides]

    def tested(self, needs: Iterable[Permission]) -> list[Permission]:
        groups: dict[object, list[Permission]] = {}
        for need in needs:
            groups.setdefault((need.side, need.resource), []).append(need)
        results = self._session.scheduler.map(self._test_group, groups.values())
        return [permission for group in results for permission in group]

    def dry_run(self, side: Side, project: str, query: Query) -> ServiceError | None:
        """Return the error with which BigQuery refuses the query, if it does."""
        try:
            return self._connection(side).jobs.dry_run(project, query).error
        except ServiceError as error:
            return error

    def run(self, side: Side, project: str, query: Query) -> ServiceError | None:
        """The same for a real run, of a query that reads no table."""
        try:
            list(self._connection(side).jobs.select(project, query))
        except ServiceError as error:
            return error
        return None

    def _member(self, side: Side) -> str | None:
        if account := self._connection(side).account:
            return iam_member(account)
        query = Query(caller_query(), self._location(side), reads_source=side == "source")
        key = self._settings.source_query_key if side == "source" else None
        query = replace(query, key_on_demand=key or self._settings.destination_query_key)
        with suppress(BqsyncError):
            rows = self._session.scheduler.complete(self._session.jobs.metadata(self._first, query))
            return iam_member(rows[0]["email"])
        return None

    def _test_group(self, needs: Sequence[Permission]) -> list[Permission]:
        """Test the permissions of one side on one resource."""
        side, resource, names = needs[0].side, needs[0].resource, [need.name for need in needs]
        if isinstance(resource, Folder):
            held = self._on_bucket(side, resource.bucket, names)
        elif isinstance(resource, DatasetName):
            held = self._on_dataset(resource, names)
        else:
            held = {name: self._on_project(side, resource, name) for name in names}
        return [replace(need, held=held.get(need.name)) for need in needs]

    def _on_bucket(self, side: Side, bucket: str, names: list[str]) -> dict[str, bool | None]:
        try:
            missing = self._connection(side).storage.missing_permissions(bucket, names)
        except ServiceError:
            return {}
        return {name: name not in missing for name in names}

    def _on_project(self, side: Side, project: str, name: str) -> bool | None:
        if name == "bigquery.jobs.list":
            return _may(lambda: self._connection(side).jobs.unfinished(project))
        if name == "bigquery.transfers.get":
            return self._may_list_schedules(side, project)
        if name == "bigquery.jobs.create":
            query = Query(caller_query(), self._location(side))
            return _shows(self.dry_run(side, project, query), name)
        missing = (d for d in self._datasets.values() if d.resource is None)
        return self._by_dry_run(name, next(d for d in missing if d.name.project == project))

    def _may_list_schedules(self, side: Side, project: str) -> bool | None:
        try:
            self._connection(side).transfers.queries(project, self._location(side))
        except ServiceError as error:
            if _API_IS_OFF.search(str(error)):
                self.without_transfer_api.add(project)
                return None
            return False if error.failure is Failure.DENIED else None
        return True

    def _on_dataset(self, name: DatasetName, names: list[str]) -> dict[str, bool | None]:
        catalog = self._catalog
        reads: dict[str, Callable[[], object]] = {
            "bigquery.datasets.get": lambda: catalog.dataset(name),
            "bigquery.tables.list": lambda: catalog.tables(name),
            "bigquery.routines.list": lambda: catalog.routines(name),
            "bigquery.models.list": lambda: catalog.models(name),
        }
        held = {permission: _may(reads[permission]) for permission in names if permission in reads}
        for permission in (each for each in names if each in BY_DRY_RUN):
            held[permission] = self._by_dry_run(permission, self._dataset(name))
        samples = self._samples(name)
        # Each kind is asked for apart, since one that BigQuery does not accept fails the call.
        for collection, kind in (
            ("tables", Kind.TABLE),
            ("rowAccessPolicies", Kind.TABLE),
            ("routines", Kind.ROUTINE),
        ):
            wanted = [p for p in names if p.split(".")[1] == collection and p not in held]
            held |= self._on_objects(samples.get(kind, ()), kind, wanted)
        return held

    def _on_objects(
        self, objects: Sequence[ObjectName], kind: Kind, names: list[str]
    ) -> dict[str, bool]:
        """As in a sync's own check, a permission is missing if it is missing on each sample."""
        if not (objects and names):
            return {}
        try:
            missing = [self._catalog.missing_permissions(each, names, kind) for each in objects]
        except ServiceError:
            return {}
        return {name: any(name not in lacking for lacking in missing) for name in names}

    def _samples(self, name: DatasetName) -> dict[Kind, list[ObjectName]]:
        samples = {}
        source = next((p.source for p in self._settings.pairs if p.destination == name), name)
        with suppress(ServiceError):
            tables = list_tables(self._session, name)
            samples[Kind.TABLE] = sample_tables(self._settings, source, tables) or tables[:1]
        with suppress(ServiceError):
            listed = islice(self._catalog.routines(name), 1)
            samples[Kind.ROUTINE] = [name.child(r["routineReference"]["routineId"]) for r in listed]
        return samples

    def _by_dry_run(self, permission: str, dataset: Dataset) -> bool | None:
        location = dataset.location or self._location("destination")
        query = Query(permission_probe(permission, dataset), location)
        owner = self._first if dataset.name == self._settings.backup_dataset else dataset.name
        error = self.dry_run("destination", self._settings.job_project(owner), query)
        return _shows(error, permission)

    def _dataset(self, name: DatasetName) -> Dataset:
        return self._datasets.get(name) or Dataset(name, "")

    def _location(self, side: Side) -> str:
        pair, spec = self._settings.pairs[0], self._settings
        if side == "source":
            return self._dataset(pair.source).location or spec.src_location or "US"
        return self._dataset(pair.destination).location or self._location("source")

    def _connection(self, side: Side) -> Connection:
        return self._session.connection.source if side == "source" else self._session.connection


def _may(read: Callable[[], object]) -> bool | None:
    try:
        return None if read() is None else True
    except ServiceError as error:
        return False if error.failure is Failure.DENIED else None


def _shows(error: ServiceError | None, permission: str) -> bool | None:
    """A dry run that is refused for another reason says nothing about the permission."""
    if error is None:
        return True
    return False if error.failure is Failure.DENIED and permission in str(error) else None
