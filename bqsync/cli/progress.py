"""Progress on stderr: one live line on a terminal, and a log line now and then in a pipe."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table

from bqsync.model.results import Progress
from bqsync.model.words import counted
from bqsync.report.text import format_bytes

_log = logging.getLogger(__name__)

_PHASES = {
    "reading": "Reading",
    "waiting": "Checking for other runs",
    "comparing": "Comparing",
    "writing": "Writing",
}
_SECONDS_BETWEEN_LINES = 15
# An estimate made any sooner would mostly measure the start-up.
_SECONDS_BEFORE_ESTIMATE = 3
_BAR_WIDTH = 12


class Tracker:
    """The latest progress, and how long its phase has lasted."""

    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self._now = now
        self._began = now()
        self._logged: float | None = None
        self.latest = Progress("reading")

    def update(self, progress: Progress) -> None:
        if progress.phase != self.latest.phase:
            self._began, self._logged = self._now(), None
        elif progress.objects_done < self.latest.objects_done:
            # Reading goes in stages, each with a count of its own.
            self._began = self._now()
        self.latest = progress

    def log(self, progress: Progress) -> None:
        """Take an update, and log it if its phase is new or was last logged a while ago."""
        self.update(progress)
        if self._logged is None or self._now() - self._logged >= _SECONDS_BETWEEN_LINES:
            # At the start of reading, the objects are yet to be counted.
            figures = "" if self._logged is None and progress.phase == "reading" else self.figures
            self._logged = self._now()
            _log.info("%s", ": ".join(filter(None, (_PHASES[progress.phase], figures))))

    @property
    def fraction(self) -> float | None:
        """The part that is done: the mean of objects and bytes, since both take time."""
        latest = self.latest
        parts = (latest.objects_done, latest.objects_total), (latest.bytes_done, latest.bytes_total)
        known = [min(done / total, 1) for done, total in parts if total]
        return sum(known) / len(known) if known else None

    @property
    def figures(self) -> str:
        latest, parts = self.latest, []
        if latest.phase == "waiting":
            return ""
        if latest.objects_total:
            parts.append(f"{latest.objects_done:,}/{counted(latest.objects_total, 'object')}")
        elif latest.objects_done:
            parts.append(counted(latest.objects_done, "object"))
        if latest.bytes_total:
            parts.append(f"{format_bytes(latest.bytes_done)}/{format_bytes(latest.bytes_total)}")
        elapsed, fraction = self._now() - self._began, self.fraction
        if fraction and fraction < 1 and elapsed >= _SECONDS_BEFORE_ESTIMATE:
            parts.append(f"{_roughly(elapsed * (1 - fraction) / fraction)} left")
        return ", ".join(parts)


@contextmanager
def showing_progress(*, live: bool) -> Iterator[Callable[[Progress], None]]:
    """Yield a callback for `on_progress`. The live line is erased at the end."""
    tracker = Tracker()
    if not live:
        yield tracker.log
        return
    console = Console(stderr=True)
    spinner = Spinner("line" if console.options.ascii_only else "dots", style="cyan")
    with Live(
        console=console,
        get_renderable=lambda: _line(tracker, spinner),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=8,
    ):
        yield tracker.update


def _line(tracker: Tracker, spinner: Spinner) -> RenderableType:
    cells: list[RenderableType] = [spinner, _PHASES[tracker.latest.phase]]
    if (fraction := tracker.fraction) is not None:
        cells.append(ProgressBar(1, fraction, _BAR_WIDTH, complete_style="cyan"))
    line = Table.grid(padding=(0, 1))
    line.add_row(*cells, tracker.figures)
    return line


def _roughly(seconds: float) -> str:
    if seconds < 90:
        return f"{max(round(seconds), 1)} s"
    return f"{round(seconds / 60)} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
