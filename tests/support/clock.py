"""A clock that never makes a test wait."""

import threading
import time


class VirtualClock:
    """Starts at the real time, and moves only when someone sleeps."""

    def __init__(self):
        self._now = time.time()
        self._lock = threading.Lock()

    def now(self):
        return self._now

    def sleep(self, seconds):
        until = self._now + seconds
        with self._lock:
            self._now = max(self._now, until)
