"""BigQuery's data access log, read through Cloud Logging."""

from collections.abc import Iterator
from functools import partial

from bqsync.gcp import failures, replies
from bqsync.gcp.clock import Pacer, Rate
from bqsync.gcp.connection import Connection
from bqsync.gcp.endpoint import Endpoint, google_url
from bqsync.model.schema import Json

# entries.list allows 60 calls a minute. Calls are spread out, to leave some for other users.
_RATE = Rate(5, 5.5)
_PAGE_SIZE = 1000


class AuditLog:
    """A reader of Cloud Logging entries that stays within the API's rate limit."""

    def __init__(self, connection: Connection) -> None:
        url = connection.endpoint or google_url("logging")
        self._endpoint = Endpoint(connection.session, f"{url}/v2")
        self._clock = connection.clock
        self._pacer = Pacer(connection.clock)

    def entries(
        self, project: str, log_filter: str, page_size: int | None = None
    ) -> Iterator[Json]:
        """Yield entries, oldest first. Raises ServiceError."""
        body = {
            "resourceNames": [f"projects/{project}"],
            "filter": log_filter,
            "orderBy": "timestamp asc",
            "pageSize": page_size or _PAGE_SIZE,
        }
        while True:
            page = failures.retrying(self._clock, partial(self._page, body))
            yield from page.get("entries", ())
            # An empty page with a token means that the search is not finished.
            if not page.get("nextPageToken"):
                return
            body = body | {"pageToken": page["nextPageToken"]}

    def _page(self, body: Json) -> Json:
        if wait := self._pacer.reserve("entries.list", _RATE):
            self._clock.sleep(wait)
        page = self._endpoint.request("POST", "/entries:list", body=body)
        return replies.checked("entries.list", page)
