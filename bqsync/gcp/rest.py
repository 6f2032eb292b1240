"""One BigQuery API call, as JSON: its identity, rate limit, write guard and retries."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from threading import Event
from typing import Any
from urllib.parse import quote

from bqsync.errors import BqsyncError, Failure, ServiceError
from bqsync.gcp import failures, replies
from bqsync.gcp.clock import Clock, Pacer, Permits, Rate
from bqsync.gcp.credentials import add_drive_scope
from bqsync.gcp.endpoint import Endpoint
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.schema import Json

_READ = re.compile(r"\s*(SELECT|WITH|EXPORT DATA)\b")
# These touch only the job's own BigQuery session, and no dataset.
_IN_SESSION = re.compile(r"\s*(CREATE TEMP TABLE \w+\s|CALL BQ\.ABORT_SESSION\(\)$)")
_WRITE = re.compile(
    r"\s*(?:INSERT INTO|MERGE(?: INTO)?|DELETE FROM|ALTER TABLE|CREATE VIEW|CREATE TABLE"
    r"|LOAD DATA INTO|CREATE SNAPSHOT TABLE"
    r"|(?:CREATE|DROP) (?:SEARCH|VECTOR) INDEX IF (?:NOT )?EXISTS `\w+` ON)\s+"
    r"`((?:[^`:]+:)?[^`.]+)\.(\w+)\.[^`]+`"
)
# BigQuery allows 100 calls a second to each method, 1,000 to jobs.get and 10 to tables.insert.
# Our rates are lower, because evenly spaced calls can arrive together: in the benchmark,
# tables.insert was refused at 9 calls a second.
CREATE_RATE = Rate(1, 0.14)
_RATES = {"jobs.get": Rate(80, 0.1), "tables.insert": CREATE_RATE}
_DEFAULT_RATE = Rate(8, 0.1)
# After a stall, every thread's call arrives at once, on top of that rate.
_LIMITS = {"jobs.get": Rate(1000, 1)}
_DEFAULT_LIMIT = Rate(100, 1)
# All IAM methods together allow a user 1,500 calls a minute, and a region 1,000 writes.
_IAM_RATES = {"IamPolicy": Rate(22, 1), "setIamPolicy": Rate(15, 1)}
_PAGE_SIZE = 1000
_LISTING_ATTEMPTS = 3
# A dataset's path is /projects/P/datasets/D.
_PATH_PARTS = 5


class WriteGuard:
    """The datasets that may be written to. Every write is refused until `allow` names them."""

    def __init__(self) -> None:
        self._destinations: Collection[DatasetName] = ()
        self._before_write: Callable[[DatasetName], None] = lambda _: None

    def allow(
        self, destinations: Collection[DatasetName], before_write: Callable[[DatasetName], None]
    ) -> None:
        """Allow writes to these datasets. `before_write` raises if the run has lost its lease."""
        self._destinations = destinations
        self._before_write = before_write

    def check(self, dataset: DatasetName, *, leased: bool = True) -> None:
        if dataset not in self._destinations:
            raise BqsyncError(f"refused to write to {dataset}, which is not a destination")
        if leased:
            self._before_write(dataset)


def written_by(configuration: Json) -> DatasetName | None:
    """Return the dataset that a job would write to. Raises for SQL of an unknown kind."""
    for kind in ("copy", "load", "query"):
        if table := configuration.get(kind, {}).get("destinationTable"):
            return DatasetName(table["projectId"], table["datasetId"])
    if "query" not in configuration or configuration.get("dryRun"):
        return None
    sql = configuration["query"]["query"]
    if match := _WRITE.match(sql):
        return DatasetName(match[1], match[2])
    if not (_READ.match(sql) or _IN_SESSION.match(sql)):
        raise BqsyncError(f"refused to run a statement of an unknown kind: {sql[:60]!r}")
    return None


class Rest:
    """The path that every BigQuery API call takes."""

    def __init__(self, endpoint: Endpoint, clock: Clock, guard: WriteGuard, stop: Event) -> None:
        self._endpoint = endpoint
        self._clock = clock
        self._guard = guard
        self._stop = stop
        self._pacer = Pacer(clock)
        self._permits: dict[str, Permits] = {}

    def call(
        self,
        method: str,
        verb: str,
        path: str,
        body: Json | None = None,
        *,
        params: Json | None = None,
        etag: str | None = None,
        writes: DatasetName | None = None,
        leased: bool = True,
        check: Callable[[Json], object] = lambda _: None,
        done: Callable[[], Json | None] = lambda: None,
    ) -> Json:
        """Make a call. `method` is its name in the API; `writes` is the dataset that it changes.

        `check` may raise BadReplyError, to have the call made again. `done` is asked before each
        attempt of a call that must not be repeated, and what it returns stands for the reply.
        """

        def attempt() -> Json:
            if earlier := done():
                return earlier
            with self._paced(method):
                if writes:
                    self._guard.check(writes, leased=leased)
                reply = self._endpoint.request(verb, path, params, body, etag)
            whole = {} if verb == "DELETE" else replies.checked(method, reply)
            check(whole)
            return whole

        try:
            return self._retrying(attempt)
        except ServiceError as error:
            if writes and failures.is_key_denial(error):
                raise self.with_key_account(error, writes.project) from error
            raise

    def key_account(self, project: str) -> str:
        """Return the service account with which BigQuery uses keys for a project."""
        path = f"{project_path(project)}/serviceAccount"
        return str(self.call("projects.getServiceAccount", "GET", path)["email"])

    def with_key_account(self, error: ServiceError, project: str) -> ServiceError:
        """Add to a key denial the account that uses keys for this project: it is not the caller."""
        account = f"the BigQuery encryption account of {project}"
        with suppress(ServiceError):
            account = f"{self.key_account(project)}, {account}"
        advice = f"grant roles/cloudkms.cryptoKeyEncrypterDecrypter on the key to {account}"
        return ServiceError(f"{error}; {advice}", error.failure, error.reason)

    def find(
        self,
        method: str,
        path: str,
        params: Json | None = None,
        check: Callable[[Json], object] = lambda _: None,
    ) -> Json | None:
        try:
            return self.call(method, "GET", path, params=params, check=check)
        except ServiceError as error:
            if error.failure is Failure.NOT_FOUND:
                return None
            raise

    def delete(
        self, method: str, path: str, dataset: DatasetName, params: Json | None = None
    ) -> None:
        """Delete a resource. Not found counts as success, since a reply may have been lost."""
        try:
            self.call(method, "DELETE", path, params=params, writes=dataset)
        except ServiceError as error:
            if error.failure is not Failure.NOT_FOUND:
                raise

    def listing(
        self, method: str, path: str, params: Json | None = None, size: str = "maxResults"
    ) -> Iterator[Json]:
        """Return every item. A listing that ends early is read again, and never returned."""
        collection = method.partition(".")[0]
        for attempt in range(_LISTING_ATTEMPTS):
            # A full page can be followed by an empty one, but not at every page size.
            pages = list(self._pages(method, path, {size: _PAGE_SIZE - attempt, **(params or {})}))
            items = [item for page in pages for item in page.get(collection, ())]
            # The total changes from page to page while tables come and go.
            promised = min(page.get("totalItems", 0) for page in pages)
            if len(items) >= promised and (len(pages) == 1 or pages[-1]):
                return iter(items)
        raise replies.BadReplyError(method, f"ends early, after {len(items):,} items")

    def _retrying(self, attempt: Callable[[], Json]) -> Json:
        """Only a table over a file in Drive needs that scope, so it is asked for when refused."""
        try:
            return failures.retrying(self._clock, attempt, self._stop)
        except ServiceError as error:
            if not (failures.is_drive_denial(error) and add_drive_scope(self._endpoint.session)):
                raise
        return failures.retrying(self._clock, attempt, self._stop)

    def _pages(self, method: str, path: str, params: Json) -> Iterator[Json]:
        while True:
            yield (page := self.call(method, "GET", path, params=params))
            if not page.get("nextPageToken"):
                return
            params = params | {"pageToken": page["nextPageToken"]}

    @contextmanager
    def _paced(self, method: str) -> Iterator[None]:
        shared = {key: rate for key, rate in _IAM_RATES.items() if method.endswith(key)}
        for key, rate in {method: _RATES.get(method, _DEFAULT_RATE), **shared}.items():
            if wait := self._pacer.reserve(key, rate):
                self._clock.sleep(wait)
        if method not in self._permits:
            limit = _LIMITS.get(method, _DEFAULT_LIMIT)
            self._permits.setdefault(method, Permits(self._clock, limit))
        with self._permits[method].one():
            yield


def project_path(project: str) -> str:
    return f"/projects/{quote(project, safe=':')}"


def dataset_path(dataset: DatasetName) -> str:
    return f"{project_path(dataset.project)}/datasets/{quote(dataset.dataset, safe='')}"


def object_path(collection: str, name: ObjectName) -> str:
    return f"{dataset_path(name.parent)}/{collection}/{quote(name.name, safe='')}"


class TwoSidedRest(Rest):
    """Makes calls as the destination's identity, except those on the source's datasets."""

    def __init__(
        self, endpoint: Endpoint, clock: Clock, guard: WriteGuard, stop: Event, source: Rest
    ) -> None:
        super().__init__(endpoint, clock, guard, stop)
        self._source = source
        self._source_paths: set[str] = set()

    def set_sources(self, datasets: Iterable[DatasetName]) -> None:
        self._source_paths = set(map(dataset_path, datasets))

    def call(self, method: str, verb: str, path: str, *more: Any, **options: Any) -> Json:
        dataset = "/".join(path.split("/")[:_PATH_PARTS])
        if dataset in self._source_paths or (method == "datasets.list" and self._has_sources(path)):
            return self._source.call(method, verb, path, *more, **options)
        return super().call(method, verb, path, *more, **options)

    def _has_sources(self, datasets: str) -> bool:
        """Until the sources are known, datasets are listed only to find those that `*` matches."""
        sources = self._source_paths
        return not sources or any(path.startswith(f"{datasets}/") for path in sources)
