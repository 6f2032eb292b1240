"""Where the `bqsync` logger's records go: stderr, as text or JSON, and optionally Cloud Logging."""

import json
import logging
import os
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Self

from bqsync.errors import BqsyncError

if TYPE_CHECKING:
    from bqsync.config.spec import LogOptions

_log = logging.getLogger("bqsync")
# It has a level of its own, so that totals reach Cloud Logging whatever --log-level says.
_totals = logging.getLogger("bqsync.totals")


class Logs(ExitStack):
    """The logging setup of one command. Until `configure`, it shows only warnings and errors.

    `arguments` are the command's, for a message that gives a variant of it.
    """

    def __init__(self) -> None:
        super().__init__()
        self._stderr = _StderrHandler()
        self._logs_totals = False
        self.arguments: list[str] = []
        self.has_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"

    def __enter__(self) -> Self:
        self.callback(_log.setLevel, _log.level)
        _log.setLevel(logging.WARNING)
        self._stderr.setFormatter(_TextFormatter(timed=False))
        self._attach(self._stderr)
        return self

    def configure(
        self, options: "LogOptions", project: str | None, given: Mapping[object, Any]
    ) -> None:
        """Apply the options. Cloud Logging is written to in `project`, as the destination is.

        `given` holds the command's options, by name.
        """
        self.has_terminal &= not options.structured_logging
        self._logs_totals = options.structured_logging or options.gcp_logging_monitoring
        _log.setLevel(options.log_level or "INFO")
        _totals.setLevel(logging.INFO)
        self._stderr.setLevel(options.log_level or ("WARNING" if self.has_terminal else "INFO"))
        if options.structured_logging:
            self._stderr.setFormatter(_JsonFormatter())
        else:
            self._stderr.setFormatter(_TextFormatter(timed=not self.has_terminal))
        if options.gcp_logging_monitoring and project:
            from bqsync.api import cloud_logging

            shared = given.get("impersonate_service_account")
            sink = cloud_logging(
                project,
                given.get("endpoint"),
                file=given.get("dst_credentials"),
                account=given.get("dst_impersonate_service_account", shared),
            )
            self._attach(self.enter_context(sink))

    def totals(self, document: Mapping[str, object]) -> None:
        """Log a result's totals as fields, for log-based metrics and alerts."""
        if self._logs_totals:
            keys = ("command", "ok", "run", "verdict", "summary", "cost")
            fields = {key: document[key] for key in keys if key in document}
            _totals.info("Totals of the %s", fields["command"], extra={"json_fields": fields})

    def set_level(self, level: str) -> None:
        """Apply --log-level at once, so that it covers a failure in reading the other options."""
        if (name := level.strip().upper()) in logging.getLevelNamesMapping():
            _log.setLevel(name)

    def failure(self, error: BqsyncError, unexpected: Exception | None = None) -> None:
        if unexpected:
            _log.debug("Where it failed:", exc_info=unexpected)
        _log.error("%s", error, extra={"is_final": True})

    def _attach(self, handler: logging.Handler) -> None:
        _log.addHandler(handler)
        self.callback(_log.removeHandler, handler)


class _StderrHandler(logging.Handler):
    """Writes to the current `sys.stderr`, which the progress display replaces while it runs."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            sys.stderr.write(self.format(record) + "\n")
            sys.stderr.flush()
        except OSError:
            self.handleError(record)


class _TextFormatter(logging.Formatter):
    def __init__(self, *, timed: bool) -> None:
        super().__init__()
        self._timed = timed

    def format(self, record: logging.LogRecord) -> str:
        from bqsync.report.text import lines

        message = "\n".join(lines(super().format(record)))
        if self._timed and not hasattr(record, "is_final"):
            return f"{_time(record):%Y-%m-%dT%H:%M:%SZ} {record.levelname:<7} {message}"
        return f"{record.levelname.lower()}: {message}"


class _JsonFormatter(logging.Formatter):
    """Formats a record as one JSON line, which Cloud Run and GKE turn into a structured entry.

    Google's `StructuredLogHandler` would need the optional logging package, leaves out `time`,
    and prints a diagnostic line of its own.
    """

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "severity": record.levelname,
            "time": _time(record).isoformat(timespec="milliseconds"),
            "message": super().format(record),
        }
        return json.dumps(entry | getattr(record, "json_fields", {}), default=str)


def _time(record: logging.LogRecord) -> datetime:
    return datetime.fromtimestamp(record.created, UTC)
