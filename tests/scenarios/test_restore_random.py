"""After any random edits, a sync with backups and then a restore give back what was there.

`make test` runs a few of the seeds, and `make faults` all.
"""

import random
from contextlib import suppress

import pytest
from google.api_core.exceptions import NotFound

import bqsync
from bqsync.sandbox import Fault
from tests.support.backups import Backups, contents
from tests.support.changed_source import sample

SEEDS = sample(range(100), 2)
DAYS = ["2024-01-01", "2024-01-02", "2024-02-29", "1950-01-01", None]
LAYOUTS = [
    {},
    {"timePartitioning": {"type": "DAY", "field": "day"}},
    {"timePartitioning": {"type": "DAY", "field": "day"}, "clustering": {"fields": ["id"]}},
    {"timePartitioning": {"type": "MONTH", "field": "day"}, "description": "By month"},
    {"rangePartitioning": {"field": "id", "range": {"start": 0, "end": 50, "interval": 10}}},
    {"tableConstraints": {"primaryKey": {"columns": ["id"]}}, "labels": {"team": "a"}},
]


class RandomWarehouse:
    """Random edits of the objects `a`, `b` and `c` and of the function `f`, on either side."""

    def __init__(self, seed, make_site, sandbox):
        self.dice, self.sandbox = random.Random(seed), sandbox
        self.site = make_site(crosses=self.dice.random() < 0.25)
        for name in "abc":
            self.create_table(f"{self.site.src}.{name}")

    def edit(self):
        dataset = self.dice.choice([self.site.src] * 4 + [self.site.dst])
        name = f"{dataset}.{self.dice.choice('abc')}"
        edits = [self.create_table, self.create_view, self.drop, self.define_function]
        if (self.sandbox.table(name) or {}).get("type") == "TABLE":
            edits += [self.append, self.update, self.delete, self.add_column, self.describe] * 2
        edit = self.dice.choice(edits)
        print(edit.__name__, name)
        edit(name)

    def number(self):
        return self.dice.randrange(60)

    def drop(self, name):
        with suppress(NotFound):
            self.site.bq.delete_table(name)

    def create_table(self, name):
        self.drop(name)
        schema = f"id:INT64,day:DATE,n:{self.dice.choice(['INT64', 'INT64', 'NUMERIC'])}"
        self.sandbox.create_table(name, schema, **self.dice.choice(LAYOUTS))
        self.append(name)

    def create_view(self, name):
        self.drop(name)
        self.sandbox.create_view(name, f"SELECT {self.number()} AS id")

    def define_function(self, name):
        function = f"`{name.rpartition('.')[0]}.f`"
        create = f"CREATE OR REPLACE FUNCTION {function}() AS ({self.number()})"
        self.site.sql(self.dice.choice([create, create, f"DROP FUNCTION IF EXISTS {function}"]))

    def append(self, name):
        days = self.dice.choices(DAYS, k=self.dice.randrange(6))
        self.sandbox.append_rows(name, [{"id": self.number(), "day": day, "n": 1} for day in days])

    def update(self, name):
        self.site.sql(f"UPDATE `{name}` SET n = n + 1 WHERE id < {self.number()}")

    def delete(self, name):
        self.site.sql(f"DELETE `{name}` WHERE id < {self.number()}")

    def add_column(self, name):
        self.site.sql(f"ALTER TABLE `{name}` ADD COLUMN IF NOT EXISTS c{self.number()} STRING")

    def describe(self, name):
        self.site.patch(name, description=f"No. {self.number()}", labels={"n": str(self.number())})

    def maybe_killed(self, run):
        if nth := self.dice.choice([0, self.dice.randint(2, 25)]):
            print("killed at write", nth)
            self.sandbox.inject(Fault("kill_after", mutating=True, nth=nth))
            with suppress(bqsync.BqsyncError):
                run()
            self.sandbox.clear_faults()
        run()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_restore_gives_back_what_was_there(seed, make_site, sandbox):
    warehouse = RandomWarehouse(seed, make_site, sandbox)
    site = warehouse.site
    site.options |= {"allow_overwrite": True, "allow_mass_delete": True}
    site.sync()
    for _ in range(warehouse.dice.randint(2, 8)):
        warehouse.edit()
    warehouse.create_table(f"{site.src}.new")
    backups, before = Backups(site), contents(site)

    warehouse.maybe_killed(site.try_sync)
    site.assert_same_rows()
    warehouse.maybe_killed(backups.try_restore)

    backups.assert_restored(before)
    site.assert_synced()
