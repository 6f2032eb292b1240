"""Either side changes at random after `plan --out`, and `apply` writes nothing beyond the file.

BQSYNC_SEEDS=0:500 runs more seeds than the usual few.
"""

import json
import os
import random
from collections import defaultdict
from itertools import count

import pytest

from tests.support.saved_plans import Review
from tests.support.site import LEDGER
from tests.support.tables import BY_DAY

SEEDS = range(*map(int, os.environ.get("BQSYNC_SEEDS", "0:4").split(":")))
TABLES, VIEWS = ("daily_a", "daily_b", "daily_c", "plain"), ("view_a", "view_b")


class Editor:
    """Random changes to the tables and views of a dataset."""

    def __init__(self, dice, sandbox):
        self.dice, self.sandbox, self.numbers = dice, sandbox, count(1)

    def change(self, dataset):
        name = f"{dataset}.{self.dice.choice([*TABLES, *TABLES, *VIEWS])}"
        if not self.sandbox.table(name):
            self.create(name)
            return
        row, number = self.dice.choice([*self.ids(name), 0]), next(self.numbers)
        statements = [
            f"DROP {self.sandbox.table(name)['type']} `{name}`",
            f"CREATE OR REPLACE VIEW `{name}` AS SELECT {number} AS n",
        ]
        if "view" not in name:
            statements[1:] = [
                f"ALTER TABLE `{name}` ADD COLUMN c{number} INT64",
                f"ALTER TABLE `{name}` DROP COLUMN IF EXISTS spare",
                f"ALTER TABLE `{name}` SET OPTIONS (description = 'd{number}')",
                *[f"UPDATE `{name}` SET id = {number} WHERE id = {row}"] * 3,
                *[f"DELETE `{name}` WHERE id = {row}"] * 4,
                *[f"INSERT `{name}` (id, day) VALUES ({number}, '{self.day()}')"] * 6,
            ]
        print(statement := self.dice.choice(statements))
        self.sandbox.query(statement, project=dataset.partition(".")[0])

    def create(self, name):
        print("create", name)
        if "view" in name:
            self.sandbox.create_view(name, f"SELECT {next(self.numbers)} AS n")
            return
        rows = [{"id": next(self.numbers), "day": self.day()} for _ in range(4)]
        layout = {"timePartitioning": BY_DAY} if "daily" in name else {}
        self.sandbox.create_table(name, "id:INT64,day:DATE,spare:INT64", rows, **layout)

    def ids(self, name):
        return [] if "view" in name else sorted(row["id"] for row in self.sandbox.rows(name))

    def day(self):
        return f"2024-01-0{self.dice.randint(1, 5)}"


def state(sandbox, dataset):
    """The definition of each object, and its ids by partition."""
    found = {}
    for name in (name for name in sandbox.tables(dataset) if LEDGER not in name):
        table, rows = sandbox.table(name), defaultdict(set)
        for row in sandbox.rows(name) if table["type"] == "TABLE" else ():
            rows[f"{row['day']:%Y%m%d}" if "daily" in name else "all"].add(row["id"])
        found[name.rpartition(".")[2]] = (definition(table), dict(rows), table["creationTime"])
    return found


def definition(table):
    if "view" in table:
        return table["view"]["query"]
    return [field["name"] for field in table["schema"]["fields"]], table.get("description")


def assert_within(saved, before, after):
    (_, old, _), (new_definition, new, _) = (side or (None, {}, 0) for side in (before, after))
    if after is None:
        assert saved["action"] == "remove"
    else:
        assert new_definition == definition(saved["definition"])
    if saved["action"] not in ("replace", "remove"):
        changed = {name for name in {*old, *new} if old.get(name) != new.get(name)}
        assert changed <= {*saved.get("copy_partitions", ()), *saved.get("remove_partitions", ())}
    assert new.keys() - old.keys() <= {*saved.get("copy_partitions", ())}
    lost = sum(max(len(ids) - len(new.get(name, ())), 0) for name, ids in old.items())
    assert lost <= saved.get("loss", {}).get("rows", 0)


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_is_written_outside_the_saved_plan(seed, make_site, sandbox, tmp_path):
    dice = random.Random(seed)
    site, editor = make_site(crosses=dice.random() < 0.25), Editor(dice, sandbox)
    site.options |= {"allow_mass_delete": True, "allow_overwrite": True, "check_depth": "all"}
    for name in dice.sample([*TABLES, *VIEWS], 5):
        editor.create(f"{site.src}.{name}")
    site.sync()
    for _ in range(dice.randint(4, 10)):
        editor.change(dice.choice([site.src] * 4 + [site.dst]))
    review = Review(site, tmp_path)
    review.save(scan=dice.random() < 0.8)
    objects = json.loads(review.file.read_text())["objects"]
    saved = {entry["destination"].rpartition(".")[2]: entry for entry in objects}
    planned = state(sandbox, site.dst), state(sandbox, site.src)
    print("saved")
    for _ in range(dice.randint(1, 6)):
        editor.change(dice.choice([site.src, site.src, site.dst]))
    before, source = state(sandbox, site.dst), state(sandbox, site.src)

    review.apply()

    after = state(sandbox, site.dst)
    assert state(sandbox, site.src) == source
    assert {name.partition("$")[0] for name in review.written()} <= saved.keys()
    for name in {*before, *after}:
        if before.get(name) != after.get(name):
            assert before.get(name) == planned[0].get(name), f"{name} had changed"
            assert_within(saved[name], before.get(name), after.get(name))
    for name in saved:
        if (before.get(name), source.get(name)) == tuple(side.get(name) for side in planned):
            assert after.get(name, ())[:2] == source.get(name, ())[:2], f"{name} was not applied"
    site.assert_synced()
