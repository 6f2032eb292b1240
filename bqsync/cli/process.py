"""The process's streams and signals: a failed write is an error, and Ctrl-C a clean stop."""

import io
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from bqsync.cli import exit_codes
from bqsync.errors import BqsyncError

_log = logging.getLogger(__name__)
_SHOW_CURSOR = b"\x1b[?25h\n"


class _Descriptor(io.FileIO):
    """An open file descriptor that drops all output after a write has failed."""

    def __init__(self, number: int, *, raises: bool) -> None:
        super().__init__(number, "w", closefd=False)
        self._raises = raises
        self._has_failed = False

    def write(self, data: Any, /) -> int:
        if not self._has_failed:
            try:
                return super().write(data)
            except OSError as error:
                self._has_failed = True
                # Not an OSError, which Typer and Rich would turn into a silent exit.
                if self._raises:
                    raise BqsyncError(f"cannot write to stdout: {error.strerror}") from error
        return len(data)


@contextmanager
def checked_streams() -> Iterator[None]:
    """Make a failed write to stdout raise BqsyncError. Losing stderr does not stop a run."""
    with (
        redirect_stdout(_checked(sys.stdout, sys.__stdout__, raises=True)),
        redirect_stderr(_checked(sys.stderr, sys.__stderr__, raises=False)),
    ):
        yield


def _checked(stream: TextIO | None, original: TextIO | None, *, raises: bool) -> TextIO:
    if stream is None:
        # It was closed before the start. Writes to a file that is open for reading fail likewise.
        stream = _text(_Descriptor(os.open(os.devnull, os.O_RDONLY), raises=raises), "utf-8")
    elif stream is original and not stream.isatty():
        stream.flush()
        stream = _text(_Descriptor(stream.fileno(), raises=raises), stream.encoding)
    if isinstance(stream, io.TextIOWrapper):
        # A character that the terminal cannot encode must not stop the report.
        stream.reconfigure(errors="backslashreplace")
    return stream


def _text(descriptor: _Descriptor, encoding: str) -> TextIO:
    return io.TextIOWrapper(io.BufferedWriter(descriptor), encoding, line_buffering=True)


@contextmanager
def stop_on_signal() -> Iterator[threading.Event]:
    stop = threading.Event()

    def handle(*_: object) -> None:
        if stop.is_set():
            if sys.stderr.isatty():
                os.write(2, _SHOW_CURSOR)
            # An exception would wait for worker threads. The next run recovers from a kill.
            os._exit(exit_codes.FAILED)
        stop.set()
        # The signal may have landed inside a write to stderr, which cannot be re-entered.
        notice = "Stopping: no new work will start. Interrupt again to quit at once."
        threading.Thread(target=_log.warning, args=(notice,)).start()

    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                restore.callback(signal.signal, number, signal.signal(number, handle))
        yield stop
