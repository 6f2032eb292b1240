"""Send log records to Cloud Logging, in batches, without ever holding up or failing a run."""

import logging
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from bqsync.errors import ServiceError, UsageError
from bqsync.gcp.connection import Credentials, connect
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
    project: str, endpoint: str | None, credentials: Credentials | None = None
) -> Iterator[logging.Handler]:
    """Yield a handler that writes to the project's log `bqsync`, and flush it at the end."""
    try:
        from google.cloud.logging_v2 import Client
    except ImportError as error:
        raise UsageError(
            "--gcp-logging-monitoring needs Google's logging client; "
            "run: pip install 'bqsync[logging]'"
        ) from error
    with connect(project, endpoint, credentials) as connection:
        # Over HTTP, so that it shares the session's proxy.
        api = Client(
            project=project,
            credentials=connection.credentials,
            client_options={"api_endpoint": connection.endpoint},
            _http=connection.session,
            _use_grpc=False,
        ).logging_api
        target = {
            "logger_name": f"projects/{project}/logs/{_LOG_NAME}",
            "resource": {"type": "global", "labels": {"project_id": project}},
        }
        handler = _Batches(
            lambda entries: retrying(connection.clock, lambda: api.write_entries(entries, **target))
        )
        try:
            yield handler
        finally:
            handler.close()


class _Batches(logging.Handler):
    def __init__(self, write: Callable[[list[Json]], object]) -> None:
        super().__init__()
        self._write = write
        self._waiting: deque[Json] = deque()
        self._ending = threading.Event()
        self._sender = threading.Thread(target=self._send, name="cloud-logging", daemon=True)
        self._sender.start()

    def emit(self, record: logging.LogRecord) -> None:
        if not self._ending.is_set():
            self._waiting.append(
                {
                    # With an id, an entry that is sent twice is kept once.
                    "insertId": uuid.uuid4().hex,
                    "severity": record.levelname,
                    "timestamp": datetime.fromtimestamp(record.created, UTC).isoformat(),
                    "jsonPayload": {"message": record.getMessage()[:_MESSAGE_CHARACTERS]}
                    | getattr(record, "json_fields", {}),
                }
            )

    def close(self) -> None:
        self._ending.set()
        self._sender.join()
        super().close()

    def _send(self) -> None:
        is_last = False
        try:
            while not is_last:
                is_last = self._ending.wait(_SECONDS_BETWEEN_BATCHES)
                while count := min(len(self._waiting), _ENTRIES_PER_BATCH):
                    self._write([self._waiting.popleft() for _ in range(count)])
        except ServiceError as error:
            self._ending.set()
            _log.warning(
                "Logs are not reaching Cloud Logging (%s); writing needs roles/logging.logWriter",
                error,
            )
