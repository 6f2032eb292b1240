"""Ctrl-C and SIGTERM: the first asks a sync to stop tidily, and the second ends the process."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from bqsync.cli import exit_codes

_log = logging.getLogger(__name__)
_SHOW_CURSOR = b"\x1b[?25h\n"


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
