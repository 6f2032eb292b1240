"""Checksum bisection: find the row hashes that two sessions' tables do not share.

Each round compares counts and sums by hash prefix, and descends only into the unequal buckets.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from bqsync.diffing.queries import Queries, side_by_side
from bqsync.model.ordering import batches
from bqsync.model.schema import Json
from bqsync.session.scheduler import Work
from bqsync.sql.cells import Side

_FIRST_BITS, _LAST_BITS = 12, 60
# About this many buckets or hashes are downloaded in a round, whatever the size of the table.
_ROUND_SIZE = 6_000
# So many numbers take two thirds of a query's 1 MB.
NUMBERS_PER_QUERY = 30_000
# With more differing hashes than this, or than the limit needs, only a sample is followed.
MOST_HASHES = 20_000
_LEAST_SAMPLE = 100

_Buckets = dict[int, tuple[int, object]]


@dataclass(frozen=True, slots=True)
class Unmatched:
    """A row of which the source has `surplus` more copies. That is negative if it has fewer."""

    row_hash: int
    key_hash: int
    partition: int | None
    surplus: int


@dataclass
class Bisection:
    """One search, which `run` fills in. If it is not `complete`, `found` is a sample.

    `by_key` keeps both versions of a changed row in a sample, but reads twice the bytes. `dropped`
    has the rows that one side has more of in the buckets left out: the source's under True.
    """

    queries: Sequence[Queries]
    sides: Sequence[Side]
    limit: int
    by_key: bool = False
    complete: bool = True
    compared: tuple[int, int] = (0, 0)
    duplicate_keys: tuple[int, int] = (0, 0)
    found: list[Unmatched] = field(default_factory=list)
    dropped: Counter[bool] = field(default_factory=Counter)

    def run(self) -> Work[None]:
        bits, unequal = 0, [0]
        while True:
            step = max((_ROUND_SIZE // len(unequal)).bit_length() - 1, 2) if bits else _FIRST_BITS
            parent_bits, bits = bits, min(bits + step, _LAST_BITS)
            ours, theirs = yield from side_by_side(
                [self._buckets(each, bits, parent_bits, unequal) for each in self.queries]
            )
            if not parent_bits:
                self.compared = _rows(ours, list(ours)), _rows(theirs, list(theirs))
            unequal = sorted(b for b in {*ours, *theirs} if ours.get(b) != theirs.get(b))
            if self._are_too_many(len(unequal), bits):
                self.complete = False
                if self.sides[0].key and not self.by_key:
                    return
            if not self.complete:
                size = max(self.limit, _LEAST_SAMPLE)
                for bucket in unequal[size:]:
                    surplus = _rows(ours, [bucket]) - _rows(theirs, [bucket])
                    self.dropped[surplus > 0] += abs(surplus)
                unequal = unequal[:size]
            rows = max(_rows(ours, unequal), _rows(theirs, unequal))
            if rows <= max(_ROUND_SIZE, 3 * len(unequal)) or bits == _LAST_BITS:
                break
        if unequal or self.sides[0].key:
            yield from self._list(bits, unequal)

    def _are_too_many(self, unequal: int, bits: int) -> bool:
        most = max(MOST_HASHES, 2 * self.limit)
        # It takes some 35,000 hashes to reach every bucket of the first round.
        return unequal > most or (most == MOST_HASHES and unequal == 2**bits)

    def _buckets(
        self, queries: Queries, bits: int, parent_bits: int, parents: Sequence[int]
    ) -> Work[_Buckets]:
        found: _Buckets = {}
        for batch in batches(parents, NUMBERS_PER_QUERY):
            rows = yield from queries.rows(
                "diff/buckets",
                bits=bits,
                parent_bits=parent_bits,
                parents=batch,
                by_key=self.by_key,
            )
            found |= {row["bucket"]: (row["row_count"], row["hash_sum"]) for row in rows}
        return found

    def _list(self, bits: int, buckets: Sequence[int]) -> Work[None]:
        def hashes(queries: Queries, side: Side) -> Work[dict[int | None, Json]]:
            found: dict[int | None, Json] = {}
            for batch in [*batches(buckets, NUMBERS_PER_QUERY)] or [()]:
                rows = yield from queries.rows(
                    "diff/list_hashes", side=side, bits=bits, buckets=batch, by_key=self.by_key
                )
                found |= {row["row_hash"]: row for row in rows}
            return found

        ours, theirs = yield from side_by_side([*map(hashes, self.queries, self.sides)])
        self.duplicate_keys = _count(ours.pop(None, None)), _count(theirs.pop(None, None))
        for each in {*ours, *theirs}:
            if surplus := _count(ours.get(each)) - _count(theirs.get(each)):
                row = ours[each] if surplus > 0 else theirs[each]
                self.found.append(
                    Unmatched(row["row_hash"], row["key_hash"], row["partition_number"], surplus)
                )


def _rows(found: _Buckets, buckets: Sequence[int]) -> int:
    return sum(found[bucket][0] for bucket in buckets if bucket in found)


def _count(row: Json | None) -> int:
    return int(row["row_count"]) if row else 0
