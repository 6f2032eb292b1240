"""One writer at a time: a lease in a label of each destination dataset, taken under its etag.

A Data Editor cannot label a dataset, and so puts the lease on the dataset's ledger.
"""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Lock

from bqsync.errors import BqsyncError, Failure, PreflightError, ServiceError
from bqsync.gcp.connection import Connection
from bqsync.gcp.failures import etag_attempts
from bqsync.model.ledger import Ledger
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.schema import Json
from bqsync.model.scratch import RunId
from bqsync.session.scheduler import StoppedError
from bqsync.state.labels import Lease, has_room_for_lease, lease_patch

_log = logging.getLogger(__name__)

LEASE_SECONDS = 60
_RENEW_AFTER_SECONDS = 20
_LONGEST_OUTAGE_SECONDS = 5 * 60
_LONGEST_WAIT_MINUTES = 15
_LOOK_AGAIN_SECONDS = 5
# These run beside the scheduler's threads.
_RENEWING_THREADS = 12


class Leases:
    """The leases of one run: taking, renewing and releasing them.

    `taken_over` holds the datasets whose last run did not end well, and `unavailable` those that
    are written to without a lease, each with the reason. Once a lease is `lost`, all writes stop.
    """

    def __init__(self, connection: Connection, run: RunId) -> None:
        self._catalog, self._run = connection.catalog, run.text
        # Runs on different machines must agree on when a lease expires.
        self._clock = connection.server_clock
        self._stop = connection.stop
        self._renewed: dict[DatasetName, float] = {}
        # Each dataset as this run's last write of its lease left it.
        self._written: dict[DatasetName, Json] = {}
        self._on_ledger: dict[DatasetName, ObjectName] = {}
        self._lock = Lock()
        self.unavailable: dict[DatasetName, str] = {}
        # The datasets that the caller may not update.
        self.denied: set[DatasetName] = set()
        self.taken_over: set[DatasetName] = set()
        self.lost: str | None = None

    @property
    def held(self) -> list[DatasetName]:
        return list(self._renewed)

    def holds(self, dataset: DatasetName) -> bool:
        return dataset in self._renewed

    def take_unchanged(self, dataset: DatasetName, resource: Json) -> bool:
        """Take the lease, unless another run may have written since `resource` was read."""
        if self._may_write(dataset):
            return True
        return _lease_of(resource) is None and self._take(dataset, resource)

    def take_on_ledger(self, dataset: DatasetName, ledger: Ledger) -> bool:
        """Take a denied lease on the ledger instead, unless a run has written since it was read.

        From then on, `take` waits for that one. A ledger elsewhere may serve many datasets.
        """
        is_denied = dataset in self.denied and dataset not in self._on_ledger
        if not (is_denied and ledger.exists and ledger.table.parent == dataset):
            return True
        self._on_ledger[dataset] = ledger.table
        del self.unavailable[dataset]
        resource = self._read(dataset)
        # A run records its intent before it writes.
        is_as_read = int(resource.get("numRows", 0)) == ledger.rows
        return is_as_read and self.take_unchanged(dataset, resource)

    def take(self, dataset: DatasetName, keep_waiting: Callable[[], None]) -> None:
        """Wait for the lease, for a bounded time. `keep_waiting` may raise to give up."""
        began = self._clock.now()
        first_seen: dict[Lease, float] = {}
        while not self._may_write(dataset):
            resource, now = self._read(dataset), self._clock.now()
            lease = _lease_of(resource)
            if lease and lease.run != self._run and lease.expires > now:
                if not first_seen:
                    _announce(dataset, lease)
                # A live holder keeps changing its lease, whatever its clock says.
                if now <= first_seen.setdefault(lease, now) + LEASE_SECONDS:
                    self._wait(dataset, began, keep_waiting)
                    continue
            if not self._take(dataset, resource):
                self._wait(dataset, began, keep_waiting)
            elif lease and dataset not in self._on_ledger:
                self.taken_over.add(dataset)

    def keep(self) -> None:
        """Renew what is due, unless another thread is doing so."""
        if self._lock.acquire(blocking=False):
            try:
                self._renew_due()
            finally:
                self._lock.release()

    def check(self, dataset: DatasetName) -> None:
        """Raise unless this run may write to the dataset now."""
        self.before_write()
        if not self._may_write(dataset):
            raise BqsyncError(f"refused to write to {dataset} without its lease")

    def before_write(self) -> None:
        """Renew leases that may have expired during a pause. Raises if one is lost."""
        while not self.lost and self._older_than(2 * _RENEW_AFTER_SECONDS):
            with self._lock:
                self._renew_due()
        if self.lost:
            raise StoppedError(self.lost)

    def release(self, dataset: DatasetName, *, unfinished: bool) -> None:
        """Remove a lease. If work is `unfinished`, leave an expired one to tell the next run."""
        self.forget(dataset)
        # What such a lease asks of the next run, such as renewing access, takes a Data Owner.
        tells = unfinished and dataset not in self._on_ledger
        self._write_if_ours(dataset, Lease(self._run, 0) if tells else None)

    def forget(self, dataset: DatasetName) -> None:
        """Stop renewing a lease, as when its dataset has been deleted."""
        with self._lock:
            self._renewed = {name: at for name, at in self._renewed.items() if name != dataset}

    def _may_write(self, dataset: DatasetName) -> bool:
        return dataset in self._renewed or dataset in self.unavailable

    def _older_than(self, seconds: float) -> list[DatasetName]:
        now = self._clock.now()
        return [name for name, renewed in self._renewed.items() if now >= renewed + seconds]

    def _wait(self, dataset: DatasetName, began: float, keep_waiting: Callable[[], None]) -> None:
        if self._clock.now() > began + 60 * _LONGEST_WAIT_MINUTES:
            raise PreflightError(
                f"another run is still writing to {dataset} after {_LONGEST_WAIT_MINUTES} "
                "minutes; run again once it has ended"
            )
        for _ in range(_LOOK_AGAIN_SECONDS):
            keep_waiting()
            self._clock.sleep(1)

    def _take(self, dataset: DatasetName, resource: Json) -> bool:
        now = self._clock.now()
        if not has_room_for_lease(resource.get("labels")):
            self.unavailable[dataset] = "it has no room for another label"
            return True
        try:
            self._write(dataset, Lease(self._run, int(now) + LEASE_SECONDS), resource)
        except ServiceError as error:
            if error.failure is Failure.DENIED:
                self.unavailable[dataset] = f"{error}; grant BigQuery Data Owner on it"
                self.denied.add(dataset)
                return True
            if error.failure is not Failure.STALE:
                raise
            # The first attempt may have taken effect, and only its reply been lost.
            if _lease_of(self._read(dataset)) != Lease(self._run, int(now) + LEASE_SECONDS):
                return False
        with self._lock:
            self._renewed = self._renewed | {dataset: now}
        return True

    def _renew_due(self) -> None:
        if not self.lost and (due := self._older_than(_RENEW_AFTER_SECONDS)):
            # One after another, a hundred datasets would take longer than a lease lasts.
            with ThreadPoolExecutor(_RENEWING_THREADS, thread_name_prefix="bqsync-lease") as pool:
                times = dict(zip(due, pool.map(self._renew, due), strict=True))
            self._renewed = self._renewed | times

    def _renew(self, dataset: DatasetName) -> float:
        """Return when the lease was last renewed. An expired one is ours until it is taken."""
        now, last = self._clock.now(), self._renewed[dataset]
        try:
            if self._write_if_ours(dataset, Lease(self._run, int(now) + LEASE_SECONDS)):
                return now
            self.lost = f"another run has taken the lease on {dataset}"
        except ServiceError as error:
            can_wait = now < last + _LONGEST_OUTAGE_SECONDS and not self._stop.is_set()
            if error.failure is not Failure.TRANSIENT or not can_wait:
                self.lost = f"the lease on {dataset} could not be renewed: {error}"
        return last

    def _write_if_ours(self, dataset: DatasetName, lease: Lease | None) -> bool:
        for attempt in etag_attempts(dataset):
            with attempt:
                resource = self._as_written(dataset) or self._read(dataset)
                found = _lease_of(resource)
                is_ours = found is not None and found.run == self._run
                if is_ours and found != lease:
                    self._write(dataset, lease, resource)
                break
        return is_ours

    def _write(self, dataset: DatasetName, lease: Lease | None, resource: Json) -> None:
        patch, etag = lease_patch(lease), resource["etag"]
        if ledger := self._on_ledger.get(dataset):
            self._catalog.label_table(ledger, patch, etag)
        else:
            self._written[dataset] = self._catalog.label_dataset(dataset, patch, etag)

    def _as_written(self, dataset: DatasetName) -> Json | None:
        """Save a read, once, while no other run may take the lease. The etag shows any change."""
        resource = self._written.pop(dataset, {})
        lease = _lease_of(resource)
        is_safe = lease and lease.expires > self._clock.now() + _RENEW_AFTER_SECONDS
        return resource if is_safe and "etag" in resource else None

    def _read(self, dataset: DatasetName) -> Json:
        ledger = self._on_ledger.get(dataset)
        resource = self._catalog.table(ledger) if ledger else self._catalog.dataset(dataset)
        if resource is None:
            raise ServiceError(f"{ledger or dataset} has been deleted", Failure.NOT_FOUND)
        return resource


def _lease_of(resource: Json) -> Lease | None:
    return Lease.read(resource.get("labels"))


def _announce(dataset: DatasetName, lease: Lease) -> None:
    _log.warning(
        "Run %s holds the lease on %s; waiting up to %d minutes for it to end",
        lease.run,
        dataset,
        _LONGEST_WAIT_MINUTES,
    )
