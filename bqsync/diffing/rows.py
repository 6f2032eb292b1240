"""Compare the rows of two tables: in one query where one can read both, or else by bisection."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation, localcontext
from itertools import groupby

from bqsync.config.diff import DiffOptions
from bqsync.diffing.bisection import NUMBERS_PER_QUERY, Bisection, Unmatched
from bqsync.diffing.queries import Queries, side_by_side
from bqsync.errors import BqsyncError
from bqsync.model.diff import HIDDEN, Change, Counts, Row, RowDiff, TableDiff
from bqsync.model.ordering import batches
from bqsync.model.partitioning import NULL, UNPARTITIONED, partitioned_alike
from bqsync.session.scheduler import Work
from bqsync.sql.cells import Side, joined
from bqsync.sql.templates import render

# Across locations, each column's share comes from the rows fetched, so there are never too few.
_LEAST_FETCHED = 1000
_BIGNUMERIC_DIGITS = 80

# A row that one side alone has, or the source's and the destination's version of a changed one.
_Group = Sequence[Unmatched]


@dataclass
class RowComparison:
    """The comparison of two sides, the source first. `run` adds what it finds to `result`.

    If they are `apart`, no query can read both. One that is among `many` is probably equal.
    """

    result: TableDiff
    sides: Sequence[Side]
    queries: Sequence[Queries]
    options: DiffOptions
    apart: bool
    many: bool

    def first_queries(self) -> list[tuple[str, str]]:
        """Return the location and the text of the queries that `run` begins with."""
        locations = [each.like.location for each in self.queries]
        if self._takes_fingerprints:
            texts = [render("diff/fingerprint", side=side) for side in self.sides]
        elif self.apart:
            texts = [*map(_store_hashes, self.queries, self.sides)]
        else:
            return [(locations[1], render("diff/compare", **self._comparison))]
        return list(zip(locations, texts, strict=True))

    def run(self) -> Work[None]:
        whole, compared, differs = self.sides, None, True
        if self._takes_fingerprints:
            compared, differs = yield from self._narrow()
        if differs:
            yield from (self._by_bisection() if self.apart else self._in_one_query())
        self.result = replace(self.result, compared=compared or self.result.compared)
        # A bisection of all rows has counted them.
        is_counted = self.apart and differs and self.sides is whole
        if whole[0].key and not is_counted and (differs or self.options.key or not self.many):
            ours, theirs = yield from side_by_side([*map(_duplicate_keys, self.queries, whole)])
            self.result = replace(self.result, duplicate_keys=(ours, theirs))

    @property
    def _by_partition(self) -> bool:
        ours, theirs = (side.partitioning for side in self.sides)
        return ours is not None and partitioned_alike(ours, theirs)

    @property
    def _takes_fingerprints(self) -> bool:
        """For a single table, the first round of a bisection does as well, and saves a scan."""
        return self.many if self.apart else self._by_partition

    def _narrow(self) -> Work[tuple[tuple[int, int], bool]]:
        """Keep the partitions that differ. Return each side's rows, and whether any differ."""
        both = zip(self.queries, self.sides, strict=True)
        found = yield from side_by_side([q.rows("diff/fingerprint", side=s) for q, s in both])
        ours, theirs = ({row["partition_id"]: row for row in rows} for rows in found)
        unequal = {name for name in {*ours, *theirs} if ours.get(name) != theirs.get(name)}
        if self._by_partition:
            self.sides = [replace(side, partitions=unequal) for side in self.sides]
        source, destination = (sum(row["row_count"] for row in rows) for rows in found)
        return (source, destination), bool(unequal)

    @property
    def _tolerance(self) -> Decimal:
        return Decimal(str(self.options.tolerance or 0))

    @property
    def _comparison(self) -> dict[str, object]:
        source, destination = self.sides
        return {
            "source": source,
            "destination": destination,
            "columns": source.columns,
            "tolerance": f"{self._tolerance:f}" if self._tolerance else None,
            "limit": int(self.options.limit),
        }

    def _in_one_query(self) -> Work[None]:
        found = yield from self.queries[1].rows("diff/compare", **self._comparison)
        totals, names = found[0], list(enumerate(self.result.columns))
        rows = [
            self._row(
                row["net"],
                [[row.get(f"{side}{n}", "") for n, _ in names] for side in "sd"],
                [name for n, name in names if row[f"x{n}"]],
            )
            for row in found
            if row["net"] is not None
        ]
        self.result = replace(
            self.result,
            compared=(totals["source_count"], totals["destination_count"]),
            counts=Counts(totals["only_source"], totals["only_destination"], totals["changed"]),
            changed_columns={name: totals[f"n{n}"] for n, name in names if totals[f"n{n}"]},
            examined=totals["changed"],
            rows=tuple(rows),
        )

    def _by_bisection(self) -> Work[None]:
        search = Bisection(self.queries, self.sides, self.options.limit)
        try:
            both = zip(self.queries, self.sides, strict=True)
            yield from side_by_side([q.start_session(_store_hashes(q, side)) for q, side in both])
            yield from search.run()
            if not search.complete and self.sides[0].key:
                search = Bisection(self.queries, self.sides, self.options.limit, by_key=True)
                yield from search.run()
        finally:
            for each in self.queries:
                each.end_session()
        groups = _grouped(search.found)
        fetched = groups if self._tolerance else groups[: max(self.options.limit, _LEAST_FETCHED)]
        rows = yield from self._fetch(fetched)
        examined = sum(row.change is Change.CHANGED for row in rows)
        counts = _counts(search, groups, examined if self._tolerance else None)
        if not (counts.exact or counts.total):
            raise BqsyncError(
                "too many rows differ to fetch them all, and those sampled are within the "
                "tolerance; raise --limit to the number of rows, or narrow them with --where"
            )
        self.result = replace(
            self.result,
            compared=search.compared,
            duplicate_keys=search.duplicate_keys,
            counts=counts,
            changed_columns=Counter(name for row in rows for name in row.columns),
            examined=examined,
            rows=tuple(rows[: self.options.limit]),
        )

    def _fetch(self, groups: Sequence[_Group]) -> Work[list[RowDiff]]:
        """Read these rows, and leave out the changes that are within the tolerance."""
        wanted = [
            [row for group in groups for row in group if (row.surplus > 0) is is_source]
            for is_source in (True, False)
        ]
        ours, theirs = yield from side_by_side([*map(_cells, self.queries, self.sides, wanted)])
        rows = []
        for group in groups:
            texts = ours.get(group[0].row_hash, []), theirs.get(group[-1].row_hash, [])
            surplus = sum(row.surplus for row in group)
            changed = [] if surplus else self._changed(*texts)
            if surplus or changed:
                rows.append(self._row(surplus, texts, changed))
        return rows

    def _changed(self, ours: Sequence[str], theirs: Sequence[str]) -> list[str]:
        return [
            column.name
            for column, one, other in zip(self.sides[0].columns, ours, theirs, strict=True)
            if one != other and not (column.has_tolerance and self._is_close(one, other))
        ]

    def _is_close(self, one: str, other: str) -> bool:
        try:
            with localcontext(prec=_BIGNUMERIC_DIGITS):
                return abs(Decimal(one) - Decimal(other)) <= self._tolerance
        except InvalidOperation:
            return False

    def _row(self, surplus: int, texts: Sequence[Sequence[str]], changed: list[str]) -> RowDiff:
        def values(side: int) -> Row:
            cells = zip(self.result.columns, self.sides[side].columns, texts[side], strict=True)
            return {name: HIDDEN if c.is_hidden else c.value(text) for name, c, text in cells}

        one_sided = Change.ONLY_SOURCE if surplus > 0 else Change.ONLY_DESTINATION
        return RowDiff(
            change=one_sided if surplus else Change.CHANGED,
            source=values(0) if surplus >= 0 else None,
            destination=values(1) if surplus <= 0 else None,
            count=abs(surplus) or 1,
            columns=tuple(changed),
        )


def _store_hashes(queries: Queries, side: Side) -> str:
    return render("diff/store_hashes", side=side, kms_key=queries.like.key)


def _duplicate_keys(queries: Queries, side: Side) -> Work[int]:
    key = joined([side.columns[number].text for number in side.key])
    (row,) = yield from queries.rows("diff/duplicate_keys", side=side, key=key)
    return int(row["duplicate_keys"])


def _grouped(found: Sequence[Unmatched]) -> list[_Group]:
    """Pair the rows of each key that has exactly one left on each side."""
    groups: list[_Group] = []
    ordered = sorted(found, key=lambda row: (row.key_hash, -row.surplus, row.row_hash))
    for _, same_key in groupby(ordered, lambda row: row.key_hash):
        rows = list(same_key)
        groups += [rows] if [row.surplus for row in rows] == [1, -1] else [[row] for row in rows]
    return groups


def _counts(search: Bisection, groups: Sequence[_Group], changed: int | None) -> Counts:
    """Count what was found. What a bucket has more of on one side is there only, in any case."""
    single = [group[0].surplus for group in groups if len(group) == 1]
    return Counts(
        search.dropped[True] + sum(surplus for surplus in single if surplus > 0),
        search.dropped[False] - sum(surplus for surplus in single if surplus < 0),
        len(groups) - len(single) if changed is None else changed,
        search.complete,
    )


def _cells(queries: Queries, side: Side, wanted: Sequence[Unmatched]) -> Work[dict[int, list[str]]]:
    """Return the texts of these rows by hash, reading only the partitions that hold them."""
    if side.partitioning:
        numbers = {row.partition for row in wanted}
        special = {NULL, UNPARTITIONED} if None in numbers else set()
        side = replace(side, partitions={str(n) for n in numbers - {None}} | special)
    found: dict[int, list[str]] = {}
    for batch in batches([row.row_hash for row in wanted], NUMBERS_PER_QUERY):
        for row in (yield from queries.rows("diff/fetch_rows", side=side, hashes=batch)):
            found[row["row_hash"]] = [row[f"c{number}"] for number in range(len(side.columns))]
    if len(found) < len(wanted):
        raise BqsyncError(f"{side.reading.table} changed during the comparison; compare it again")
    return found
