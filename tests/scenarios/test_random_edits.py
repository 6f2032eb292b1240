"""After any random edits, a sync that may overwrite makes the sides equal, and they stay so.

BQSYNC_SEEDS=0:500 runs more seeds than the usual few.
"""

import os
import random
from contextlib import suppress

import pytest

import bqsync
from bqsync.sandbox import Fault

SEEDS = range(*map(int, os.environ.get("BQSYNC_SEEDS", "0:5").split(":")))

DAYS = ["2023-12-31", "2024-01-01", "2024-01-02", "2024-02-29"]
# Each holds the key's type, its values, and the table's settings.
SHAPES = [
    ("DATE", [*DAYS, None], {}),
    ("DATE", [*DAYS, None, "1950-01-01"], {"timePartitioning": {"type": "DAY", "field": "k"}}),
    ("DATE", DAYS, {"timePartitioning": {"type": "DAY", "field": "k"}}),
    ("DATE", DAYS, {"timePartitioning": {"type": "YEAR", "field": "k"}}),
    ("DATETIME", [*DAYS, None], {"timePartitioning": {"type": "MONTH", "field": "k"}}),
    ("TIMESTAMP", DAYS, {"timePartitioning": {"type": "HOUR", "field": "k"}}),
    ("DATE", DAYS, {"timePartitioning": {"type": "DAY"}}),
    (
        "INT64",
        [-11, -10, -1, 0, 14, 15, None],
        {"rangePartitioning": {"field": "k", "range": {"start": -10, "end": 15, "interval": 10}}},
    ),
]


class RandomHistory:
    """Random edits and syncs of one table and its copy."""

    def __init__(self, seed, make_site, sandbox):
        self.dice, self.sandbox = random.Random(seed), sandbox
        self.site = make_site(crosses=self.dice.random() < 0.3)
        self.source, self.copy = f"{self.site.src}.t", f"{self.site.dst}.t"
        self.key_type, self.keys, self.settings = self.dice.choice(SHAPES)
        self.stamp_column = self.dice.choice(["updated_at", "revision"])
        self.count = 0
        self.create_source()

    def create_source(self):
        schema = f"id:INT64,k:{self.key_type},a:INT64,b:INT64,{self.stamp_column}:INT64"
        self.sandbox.create_table(self.source, schema, **self.settings)
        for key in self.keys:
            self.insert(self.source, key, rows=3)

    def edit(self):
        table = self.dice.choice([self.source, self.source, self.copy])
        edits = [self.update, self.update, self.delete, self.delete_on_both, self.add, self.refill]
        rare = [self.drop_partition, self.add_column, self.reset_column, self.recreate]
        edit = self.dice.choice([*edits, *edits, *rare])
        if self.sandbox.table(self.copy) or table == self.source:
            print(edit.__name__, table)
            edit(table)

    def sql(self, text):
        print("   ", text)
        self.sandbox.query(text, project="old-p")

    def some_row(self, table, key=...):
        rows = self.sandbox.rows(table) if self.sandbox.table(table) else []
        rows = sorted((r for r in rows if key in (..., r["k"])), key=lambda row: row["id"])
        return self.dice.choice(rows) if rows else {"id": 0, "k": None}

    def columns(self, table):
        return [field["name"] for field in self.sandbox.table(table)["schema"]["fields"]]

    def number(self):
        self.count += 1
        return self.count

    def insert(self, table, key, rows=1):
        by_ingestion = self.settings.get("timePartitioning") == {"type": "DAY"}
        target = f"{table}${key.replace('-', '')}" if by_ingestion else table
        if key and self.key_type in ("DATETIME", "TIMESTAMP"):
            key = f"{key} 23:59:59"
        values = {"k": key, "a": 1, "b": 2, self.stamp_column: 0}
        self.sandbox.append_rows(target, [values | {"id": self.number()} for _ in range(rows)])

    def add(self, table):
        self.insert(table, self.dice.choice(self.keys))

    def update(self, table):
        column = self.dice.choice(self.columns(table)[2:])
        row = self.some_row(table)
        self.sql(f"UPDATE `{table}` SET {column} = {self.number()} WHERE id = {row['id']}")

    def delete(self, table, key=...):
        if row := self.some_row(table, key)["id"]:
            self.sql(f"DELETE `{table}` WHERE id = {row}")

    def delete_on_both(self, table):
        key = self.some_row(table)["k"]
        self.delete(self.source, key)
        self.delete(self.copy, key)

    def drop_partition(self, table):
        rows, key = self.sandbox.rows(table), self.some_row(table)["k"]
        ids = [str(row["id"]) for row in rows if row["k"] == key]
        self.sql(f"DELETE `{table}` WHERE id IN ({', '.join(['0', *ids])})")

    def refill(self, table):
        before = self.sandbox.row_count(table)
        self.drop_partition(table)
        self.insert(table, self.dice.choice(self.keys), before - self.sandbox.row_count(table))

    def add_column(self, _):
        column = f"c{self.number()}"
        self.sql(f"ALTER TABLE `{self.source}` ADD COLUMN {column} INT64")
        if self.dice.random() < 0.7:
            row = self.some_row(self.source)
            self.sql(f"UPDATE `{self.source}` SET {column} = 1 WHERE id = {row['id']}")

    def reset_column(self, table):
        last = self.columns(table)[-1]
        self.sql(f"ALTER TABLE `{table}` DROP COLUMN {last}")
        self.sql(f"ALTER TABLE `{table}` ADD COLUMN {last} INT64")

    def recreate(self, _):
        self.sql(f"DROP TABLE `{self.source}`")
        self.create_source()

    def options(self):
        window = {
            "latest_date": self.dice.choice(DAYS),
            "days_before_latest_day": self.dice.choice([0, 1, None]),
        }
        chosen = {"check_depth": self.dice.choice([-2, -1, -1, "all", "all"])}
        chosen["allow_overwrite"] = self.dice.random() < 0.5
        return chosen | self.dice.choice([{}, {}, {}, window, window, {"copy_data": False}])

    def partial_run(self):
        """A run that may be partial, shallow or killed, while both sides go on changing."""
        options, calls = self.options(), iter(range(10**6))
        moments = self.dice.sample(range(8, 45), self.dice.choice([0, 0, 1, 3]))
        if killed := self.dice.choice([0, 0, 0, self.dice.randint(2, 6)]):
            self.sandbox.inject(Fault("kill_after", mutating=True, nth=killed))
        print("sync", options, "edited at calls", moments, "killed at write", killed)
        self.sandbox.before_call.append(lambda _: next(calls) in moments and self.edit())
        with suppress(bqsync.BqsyncError):
            result = self.site.try_sync(**options)
            print("   ", [(o.state.value, o.reason, dict(o.partitions)) for o in result.outcomes])
        self.sandbox.before_call.clear()
        self.sandbox.clear_faults()
        self.sandbox.finish_jobs()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_sync_repairs_whatever_happened(seed, make_site, sandbox):
    history = RandomHistory(seed, make_site, sandbox)
    if history.dice.random() < 0.8:
        history.site.sync()
    for _ in range(history.dice.randint(1, 4)):
        for _ in range(history.dice.randint(0, 3)):
            history.edit()
        history.partial_run()
    for _ in range(history.dice.randint(0, 2)):
        history.edit()

    history.site.assert_synced(allow_overwrite=True, allow_mass_delete=True)

    assert sandbox.usage.table_bytes_scanned == 0
