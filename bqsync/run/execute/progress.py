"""Count what a plan's steps have done."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from bqsync.model.objects import Kind
from bqsync.model.plan import Step, Subject
from bqsync.model.results import Progress
from bqsync.run.execute.outcomes import is_own_failure
from bqsync.run.scheduler import Ending
from bqsync.run.session import Session

_log = logging.getLogger(__name__)


class ProgressCounter:
    """Counts finished objects and bytes, for progress, for the log and for the bill."""

    def __init__(self, session: Session, steps: Sequence[Step]) -> None:
        self._session = session
        objects = (s for s in steps if s.subject.kind is not Kind.DATASET and not s.tidy)
        self._counted = {step.id: step for step in objects}
        self._left = Counter(step.subject for step in self._counted.values())
        self._failed: set[Subject] = set()
        # Bytes that were shown as their files moved, and that a load has yet to claim.
        self._shown: Counter[Subject] = Counter()
        total = sum(step.bytes_moved for step in steps)
        self._progress = Progress("writing", 0, len(self._left), 0, total)

    def add_bytes(self, step: Step, size_bytes: int) -> None:
        """Show part of the bytes of a load that is still to come."""
        self._shown[step.subject] += size_bytes
        self._report(0, size_bytes)

    def add(self, step: Step, ending: Ending) -> None:
        if step.id not in self._counted:
            return
        if ending is None:
            self._session.budget.spend(moved=step.bytes_moved)
        else:
            self._failed.add(step.subject)
        if is_own_failure(ending):
            _log.info("Failed %s: %s", step.id, ending)
        self._left[step.subject] -= 1
        finished = self._left[step.subject] == 0
        if finished and step.subject not in self._failed:
            _log.info("Finished %s", step.subject)
        shown = min(self._shown[step.subject], step.bytes_moved)
        self._shown[step.subject] -= shown
        self._report(finished, step.bytes_moved - shown)

    def _report(self, objects: int, size_bytes: int) -> None:
        if objects or size_bytes:
            self._progress = replace(
                self._progress,
                objects_done=self._progress.objects_done + objects,
                bytes_done=self._progress.bytes_done + size_bytes,
            )
            self._session.report(self._progress)
