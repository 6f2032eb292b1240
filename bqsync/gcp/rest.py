"""One BigQuery API call, as JSON in and JSON out: with rate limit, write guard and retries."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from threading import Event
from urllib.parse import quote

from google.cloud import bigquery

from bqsync.errors import Failure, ServiceError
from bqsync.gcp import failures, replies
from bqsync.gcp.clock import Clock, Pacer, Rate
from bqsync.gcp.credentials import add_drive_scope
from bqsync.gcp.guard import WriteGuard
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.schema import Json

# BigQuery allows 100 calls a second to each method, 1,000 to jobs.get and 10 to tables.insert.
# Our rates are lower, because evenly spaced calls can arrive together: in the benchmark,
# tables.insert was refused at 9 calls a second.
CREATE_RATE = Rate(1, 0.14)
_RATES = {"jobs.get": Rate(80, 0.1), "tables.insert": CREATE_RATE}
_DEFAULT_RATE = Rate(8, 0.1)
# All IAM methods together allow a user 1,500 calls a minute, and a region 1,000 writes.
_IAM_RATES = {"IamPolicy": Rate(22, 1), "setIamPolicy": Rate(15, 1)}
_PAGE_SIZE = 1000
_LISTING_ATTEMPTS = 3


class Rest:
    """The path that every BigQuery API call takes."""

    def __init__(
        self, client: bigquery.Client, clock: Clock, guard: WriteGuard, stop: Event
    ) -> None:
        # The client's own classes drop fields that they do not know, and cannot send row
        # policies or access conditions. Its connection sends the JSON unchanged.
        self._connection = client._connection
        self._clock = clock
        self._guard = guard
        self._stop = stop
        self._pacer = Pacer(clock)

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
    ) -> Json:
        """Make a call. `method` is its name in the API; `writes` is the dataset that it changes.

        `check` may raise BadReplyError, to have the call made again.
        """

        def attempt() -> Json:
            self._pace(method)
            if writes:
                self._guard.check(writes, leased=leased)
            reply = self._connection.api_request(
                verb,
                path,
                query_params=params,
                data=body,
                headers={"If-Match": etag} if etag else None,
                timeout=failures.TIMEOUT_SECONDS,
            )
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
            if not (failures.is_drive_denial(error) and add_drive_scope(self._connection.http)):
                raise
        return failures.retrying(self._clock, attempt, self._stop)

    def _pages(self, method: str, path: str, params: Json) -> Iterator[Json]:
        while True:
            yield (page := self.call(method, "GET", path, params=params))
            if not page.get("nextPageToken"):
                return
            params = params | {"pageToken": page["nextPageToken"]}

    def _pace(self, method: str) -> None:
        shared = {key: rate for key, rate in _IAM_RATES.items() if method.endswith(key)}
        for key, rate in {method: _RATES.get(method, _DEFAULT_RATE), **shared}.items():
            if wait := self._pacer.reserve(key, rate):
                self._clock.sleep(wait)


def project_path(project: str) -> str:
    return f"/projects/{quote(project, safe=':')}"


def dataset_path(dataset: DatasetName) -> str:
    return f"{project_path(dataset.project)}/datasets/{quote(dataset.dataset, safe='')}"


def object_path(collection: str, name: ObjectName) -> str:
    return f"{dataset_path(name.parent)}/{collection}/{quote(name.name, safe='')}"
