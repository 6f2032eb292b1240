"""One writer at a time: a lease in a label of each destination dataset, taken under its etag."""

from collections.abc import Callable, Iterable
from threading import Lock

from bqsync.errors import BqsyncError, Failure, PreflightError, ServiceError
from bqsync.gcp.connection import Connection
from bqsync.model.names import DatasetName
from bqsync.model.schema import Json
from bqsync.model.scratch import RunId
from bqsync.model.stamps import LEASE_LABEL, MAX_LABELS, Lease
from bqsync.run.scheduler import StoppedError

LEASE_SECONDS = 60
_RENEW_AFTER_SECONDS = 20
_LONGEST_WAIT_SECONDS = 15 * 60
_LOOK_AGAIN_SECONDS = 5
_RACES = 10


class Leases:
    """`taken_over` holds the datasets whose last run did not end well. `lost` stops all writes."""

    def __init__(self, connection: Connection, run: RunId) -> None:
        self._catalog, self._clock, self._run = connection.catalog, connection.clock, run.text
        self._renewed: dict[DatasetName, float] = {}
        self._lock = Lock()
        self.unavailable: dict[DatasetName, str] = {}
        self.taken_over: set[DatasetName] = set()
        self.lost: str | None = None

    def holds(self, dataset: DatasetName) -> bool:
        return dataset in self._renewed

    def take_unchanged(self, dataset: DatasetName, resource: Json) -> bool:
        """Take the lease, unless another run may have written since `resource` was read."""
        if self.holds(dataset) or dataset in self.unavailable:
            return True
        return Lease.read(resource.get("labels") or {}) is None and self._take(dataset, resource)

    def take(self, dataset: DatasetName, keep_waiting: Callable[[], None]) -> None:
        """Wait for the lease, for a bounded time. `keep_waiting` may raise to give up."""
        deadline = self._clock.now() + _LONGEST_WAIT_SECONDS
        while not self.holds(dataset) and dataset not in self.unavailable:
            resource, lease = self._read(dataset)
            if lease is None or lease.run == self._run or lease.expires <= self._clock.now():
                if self._take(dataset, resource) and lease and lease.run != self._run:
                    self.taken_over.add(dataset)
                if self.holds(dataset) or dataset in self.unavailable:
                    return
            if self._clock.now() > deadline:
                raise PreflightError(
                    f"another run is still writing to {dataset} after "
                    f"{_LONGEST_WAIT_SECONDS // 60} minutes; run again once it has ended"
                )
            keep_waiting()
            self._clock.sleep(_LOOK_AGAIN_SECONDS)

    def keep(self, *, wait: bool = False) -> str | None:
        """Renew what is due, and return why writing must stop, if it must."""
        if self._lock.acquire(blocking=wait):
            try:
                for dataset, renewed in list(self._renewed.items()):
                    if not self.lost and self._clock.now() >= renewed + _RENEW_AFTER_SECONDS:
                        self._renew(dataset)
            finally:
                self._lock.release()
        return self.lost

    def before_write(self) -> None:
        oldest = min(self._renewed.values(), default=None)
        stale = oldest is not None and self._clock.now() > oldest + 2 * _RENEW_AFTER_SECONDS
        if lost := self.keep(wait=True) if stale else self.lost:
            raise StoppedError(lost)

    def release(self, dataset: DatasetName, *, unsettled: bool) -> None:
        """Where jobs may still be running, leave a lapsed lease, so that the next run looks."""
        label = str(Lease(self._run, 0)) if unsettled else None
        with self._lock:
            self._renewed = {name: at for name, at in self._renewed.items() if name != dataset}
        self._write_if_ours(dataset, label)

    @property
    def held(self) -> Iterable[DatasetName]:
        return list(self._renewed)

    def _take(self, dataset: DatasetName, resource: Json) -> bool:
        now = self._clock.now()
        if len({*(resource.get("labels") or ()), LEASE_LABEL}) > MAX_LABELS:
            self.unavailable[dataset] = "it has no room for another label"
            return True
        try:
            self._catalog.label_dataset(dataset, {LEASE_LABEL: self._label(now)}, resource["etag"])
        except ServiceError as error:
            if error.failure is Failure.DENIED:
                self.unavailable[dataset] = str(error)
                return True
            if error.failure is not Failure.STALE:
                raise
            # The first attempt may have taken effect, and only its reply been lost.
            lease = self._read(dataset)[1]
            if lease is None or lease.run != self._run:
                return False
        with self._lock:
            self._renewed = self._renewed | {dataset: now}
        return True

    def _renew(self, dataset: DatasetName) -> None:
        now = self._clock.now()
        try:
            if self._write_if_ours(dataset, self._label(now)):
                self._renewed = self._renewed | {dataset: now}
            else:
                self.lost = f"another run has taken the lease on {dataset}"
        except BqsyncError as error:
            self.lost = f"the lease on {dataset} could not be renewed: {error}"

    def _write_if_ours(self, dataset: DatasetName, label: str | None) -> bool:
        for _ in range(_RACES):
            resource, lease = self._read(dataset)
            if lease is None or lease.run != self._run:
                return False
            try:
                self._catalog.label_dataset(dataset, {LEASE_LABEL: label}, resource["etag"])
            except ServiceError as error:
                if error.failure is not Failure.STALE:
                    raise
            else:
                return True
        raise ServiceError(f"{dataset} keeps changing", Failure.STALE)

    def _read(self, dataset: DatasetName) -> tuple[Json, Lease | None]:
        resource = self._catalog.dataset(dataset)
        if resource is None:
            raise ServiceError(f"{dataset} has been deleted", Failure.NOT_FOUND)
        return resource, Lease.read(resource.get("labels") or {})

    def _label(self, now: float) -> str:
        return str(Lease(self._run, int(now) + LEASE_SECONDS))
