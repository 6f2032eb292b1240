"""Write and compact a ledger in memory, with bqsync's own rows and rules, for many runs."""

import random
import re
from dataclasses import astuple, replace
from itertools import count

from bqsync.model.ledger import Entry, Intent, Record, Version
from bqsync.model.names import DatasetName, ObjectName, Pair
from bqsync.model.objects import Kind, Partition
from bqsync.state import ledger as format_

_PAIR = Pair(
    source=DatasetName("bench-old", "sales"), destination=DatasetName("bench-new", "sales")
)
_LEDGER = ObjectName("bench-new", "sales", "_bqsync_ledger")
_NOW_MS = 1_750_000_000_000


def ledger_sizes(tables: int, partitions: int, runs: int) -> tuple[list[int], int]:
    """Return its bytes after each run, and the most statements that a later run took.

    Each run changes the table of many partitions, and 1% of the others.
    """
    chance, ids = random.Random(1), count()
    records = [_record(number, 3 if number else partitions, chance) for number in range(tables)]
    rows = [format_.record_row(record, "run") for record in records]
    intents = [
        format_.record_row(replace(record, intent=Intent(definition="0" * 12)), "run")
        for record in records
    ]
    stored: list[list[str]] = []
    sizes, statements = [], []
    for run in range(runs):
        ledger = format_.read_ledger(_LEDGER, _PAIR.destination, stored)
        changed = [0, *chance.sample(range(1, tables), tables // 100)] if run else range(tables)
        end = format_.end_row(_PAIR, "run", {})
        statements.append(0)
        for batch in ([intents[n] for n in changed], [*(rows[n] for n in changed), end]):
            statements[-1] += len([*format_.insert_statements(_LEDGER, batch)])
            at = str(next(ids))
            stored += [[f"id{next(ids)}", at, "1", *astuple(row)] for row in batch]
        if sql := format_.compaction_statement(ledger):
            deleted = set(re.findall(r"id\d+", sql))
            stored = [row for row in stored if row[0] not in deleted]
            statements[-1] += 1
        sizes.append(sum(len(cell) for row in stored for cell in row))
    return sizes, max(statements[1:])


def _record(number: int, partitions: int, chance: random.Random) -> Record:
    def entry() -> Entry:
        rows, size = chance.randrange(10**6), chance.randrange(10**9)
        times = (_NOW_MS - chance.randrange(10**10) for _ in range(2))
        return Entry(*(Partition(rows, size, at) for at in times))

    version, name = Version("0" * 12, _NOW_MS, _NOW_MS, 10**6), f"table_{number:04}"
    return Record(
        kind=Kind.TABLE,
        source=ObjectName("bench-old", "sales", name),
        destination=ObjectName("bench-new", "sales", name),
        original=version,
        copy=version,
        partitions={str(20000000 + day): entry() for day in range(partitions)},
    )
