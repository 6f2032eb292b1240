"""Poll many jobs with one call of jobs.list."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from threading import Lock

from bqsync.errors import ServiceError
from bqsync.gcp.clock import Clock
from bqsync.gcp.jobs import Job, JobId, Jobs

# With fewer jobs, a listing saves too few calls to be worth the lag.
MANY_JOBS = 4
_FRESH_SECONDS = 0.5
# A listing may lag, so it answers only this many polls of a job in a row.
_MOST_IN_A_ROW = 3
_LONGEST_WAIT_SECONDS = 2


class JobList:
    """The latest listing of the caller's jobs in one project, shared by the jobs that are watched.

    Only success is taken from it. A failed or unlisted job is left to jobs.get, as is every job
    once a listing has failed: the role Job User may not list.
    """

    def __init__(self, jobs: Jobs, project: str, clock: Clock) -> None:
        self._jobs, self._project, self._clock = jobs, project, clock
        self._lock = Lock()
        self._created_ms: dict[JobId, int] = {}
        self._answers: Counter[JobId] = Counter()
        self._listed: dict[JobId, Job] = {}
        self._asked_for: set[JobId] = set()
        self._listed_at = float("-inf")
        self._has_failed = False

    @contextmanager
    def watching(self, job: Job) -> Iterator[None]:
        if created_ms := job.figure("creationTime"):
            self._created_ms[job.id] = created_ms
        try:
            yield
        finally:
            self._created_ms.pop(job.id, None)
            self._answers.pop(job.id, None)

    def poll(self, job: Job) -> Job | None:
        """Return the job as it was a moment ago, or None if jobs.get has to be asked."""
        if job.id not in self._created_ms or not self._lock.acquire(timeout=_LONGEST_WAIT_SECONDS):
            return None
        try:
            return self._poll(job)
        finally:
            self._lock.release()

    def _poll(self, job: Job) -> Job | None:
        if not self._has_ended(job.id):
            self._answers[job.id] += 1
            is_due = self._answers[job.id] % (_MOST_IN_A_ROW + 1) == 0
            if is_due or self._has_failed or len(self._created_ms) < MANY_JOBS:
                return None
            if self._clock.now() >= self._listed_at + _FRESH_SECONDS:
                self._list()
        found = self._listed.get(job.id)
        if found is None:
            return None if self._has_failed or job.id in self._asked_for else job
        if not found.done:
            return job
        lacks_rows = "copy" in job.configuration and found.figure("copy", "copiedRows") is None
        if found.error or lacks_rows or not found.ended_ms:
            return None
        return replace(found, configuration=job.configuration)

    def _has_ended(self, job: JobId) -> bool:
        return job in self._listed and self._listed[job].done

    def _list(self) -> None:
        watched, self._listed_at = self._created_ms.copy(), self._clock.now()
        try:
            found = self._jobs.latest(self._project, since_ms=min(watched.values()))
        except ServiceError:
            self._has_failed = True
            return
        ended = {name: self._listed[name] for name in watched if self._has_ended(name)}
        self._listed = {job.id: job for job in found if job.id in watched} | ended
        self._asked_for = set(watched)
