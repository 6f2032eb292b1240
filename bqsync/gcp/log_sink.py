"""Send log records to Cloud Logging from a background thread. A failure never fails the run.

Google's `CloudLoggingHandler` does not do this job. It drops a batch after one failed request, so
one 503 could lose the run's totals, which alerts depend on. It also reports a missing permission as
a traceback for each batch, where we give one warning that names the role.
"""

import logging
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from google.auth.credentials import Credentials

from bqsync.errors import ServiceError
from bqsync.gcp.connection import connect
from bqsync.gcp.credentials import Identity
from bqsync.gcp.failures import retrying
from bqsync.model.schema import Json

_LOG_NAME = "bqsync"
_SECONDS_BETWEEN_BATCHES = 5.0
# Together these keep a request under the API's 10 MB.
_ENTRIES_PER_BATCH = 100
_MESSAGE_CHARACTERS = 16_000

_log = logging.getLogger(__name__)


@contextmanager
def cloud_logging(
    project: str,
    endpoint: str | None,
    credentials: Credentials | None = None,
    *,
    file: Path | str | None = None,
    account: str | None = None,
) -> Iterator[logging.Handler]:
    """Yield a handler that writes to the project's log `bqsync`, and flush it at the end."""
    with connect(project, endpoint, Identity.of(credentials, file, account)) as connection:
        api = connection.logging_client(project).logging_api
        target = {
            "logger_name": f"projects/{project}/logs/{_LOG_NAME}",
            "resource": {"type": "global", "labels": {"project_id": project}},
        }
        handler = _BatchHandler(
            lambda entries: retrying(connection.clock, lambda: api.write_entries(entries, **target))
        )
        try:
            yield handler
        finally:
            handler.close()


class _BatchHandler(logging.Handler):
    """Queues entries and writes them in batches. After a lasting failure it warns and stops."""

    def __init__(self, write: Callable[[list[Json]], object]) -> None:
        super().__init__()
        self._write = write
        self._queue: deque[Json] = deque()
        self._closed = threading.Event()
        self._sender = threading.Thread(target=self._send, name="cloud-logging", daemon=True)
        self._sender.start()

    def emit(self, record: logging.LogRecord) -> None:
        if not self._closed.is_set():
            self._queue.append(
                {
                    # The id lets Cloud Logging remove the duplicates that a retry makes.
                    "insertId": uuid.uuid4().hex,
                    "severity": record.levelname,
                    "timestamp": datetime.fromtimestamp(record.created, UTC).isoformat(),
                    "jsonPayload": {"message": record.getMessage()[:_MESSAGE_CHARACTERS]}
                    | getattr(record, "json_fields", {}),
                }
            )

    def close(self) -> None:
        self._closed.set()
        self._sender.join()
        super().close()

    def _send(self) -> None:
        is_last = False
        try:
            while not is_last:
                is_last = self._closed.wait(_SECONDS_BETWEEN_BATCHES)
                while count := min(len(self._queue), _ENTRIES_PER_BATCH):
                    self._write([self._queue.popleft() for _ in range(count)])
        except ServiceError as error:
            self._closed.set()
            _log.warning(
                "Logs are not reaching Cloud Logging (%s); writing needs roles/logging.logWriter",
                error,
            )
