"""Count what a run spends, and keep it under `--max-bytes-billed`."""

from threading import Lock

from bqsync.errors import BqsyncError
from bqsync.model.plan import MINIMUM_BILLED_BYTES, Cost, Prices
from bqsync.session.scheduler import Work


class Budget:
    """The jobs and bytes that a run has used, and its cap on billed bytes.

    Each query reserves a share of the cap as its own limit, so concurrent queries cannot exceed it.
    """

    def __init__(self, cap: int | None) -> None:
        self.cap = cap
        self._lock = Lock()
        self._reserved = self._jobs = self._scanned = self._billed = self._moved = 0

    @property
    def billed(self) -> int:
        return self._billed

    def equal_share(self, queries: int) -> int | None:
        """Return the limit for each of several queries whose sizes cannot be estimated."""
        return None if self.cap is None else (self.cap - self._billed) // queries

    def reserve(self, estimate: int | None) -> Work[int | None]:
        """Return the query's limit, if there is a cap. Raises if the query would exceed the cap.

        A query with no `estimate` reserves all that is left.
        """
        if self.cap is None:
            return None
        needed = max(estimate or 0, MINIMUM_BILLED_BYTES)
        while True:
            with self._lock:
                left = self.cap - self._billed
                if needed > left:
                    raise BqsyncError(
                        f"stopped before a query that would bill {needed:,} bytes, as only "
                        f"{left:,} of --max-bytes-billed {self.cap:,} are left; raise it to go on"
                    )
                # Tables grow between the estimate and the query, and bills are rounded up.
                padded = needed + needed // 10 + MINIMUM_BILLED_BYTES
                share = left if estimate is None else min(left, padded)
                if share <= left - self._reserved:
                    self._reserved += share
                    return share
            yield 0.2

    def spend(
        self,
        *,
        share: int | None = None,
        jobs: int = 0,
        scanned: int = 0,
        billed: int = 0,
        moved: int = 0,
    ) -> None:
        """Record what was used, and release the `share` that was reserved for it."""
        with self._lock:
            self._reserved -= share or 0
            self._jobs += jobs
            self._scanned += scanned
            self._billed += billed
            self._moved += moved

    def cost(self, prices: Prices) -> Cost:
        dollars = prices.dollars(billed=self._billed, moved=self._moved)
        return Cost(self._jobs, self._scanned, self._billed, self._moved, dollars)
