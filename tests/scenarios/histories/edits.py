"""What people do to a dataset between runs. Every value that they write is new."""

import itertools
from dataclasses import dataclass
from datetime import timedelta

from tests.scenarios.histories.runs import RULED

SCHEMA = "id:INT64,day:DATE,total:INT64,note:STRING,updated_at:INT64"
COLUMNS = "id, day, total, note, updated_at"
BY_DAY = {"type": "DAY", "field": "day"}
# Views read `anchor`, which nobody edits. It and the tables that rules name are never dropped.
ANCHOR = "anchor"
# Both sides draw new names from these, so they sometimes choose the same.
NAMES = {"table": ("t1", "t2", "t3"), "view": ("v1", "v2"), "routine": ("f1", "f2")}


@dataclass(frozen=True)
class Edit:
    """One change. It is no `write` if it leaves rows, columns and SQL alone by its nature."""

    name: str
    story: str
    is_write: bool = True


class People:
    """Makes random edits. Each method takes a dataset and its contents, and may return None."""

    def __init__(self, site, dice, today):
        self.site, self.sandbox, self.dice, self.today = site, site.sandbox, dice, today
        self.numbers = itertools.count(100)

    def seed(self, dataset, *, is_wide):
        expiring = BY_DAY | {"expirationMs": str(4 * 24 * 3600 * 1000)}
        tables = {
            "orders": (self._rows(range(4), 2), BY_DAY),
            "customers": (self._rows([0], 4), None),
            "visits": (self._rows(range(self.dice.choice([3, 12]))), BY_DAY),
            ANCHOR: (self._rows([0]), None),
        }
        if self.dice.random() < 0.3:
            tables["sessions"] = self._rows(range(3)), expiring
        if self.dice.random() < 0.3:
            tables["large"] = self._rows([0], 110), None
        for name, (rows, layout) in tables.items():
            self._create(f"{dataset}.{name}", rows, layout)
        for number in range(16 if is_wide else 0):
            if number % 4:
                self.sandbox.create_view(f"{dataset}.wide{number}", f"SELECT {number} AS n")
            else:
                self._create(f"{dataset}.wide{number}", self._rows([0], 2), None)
        self._define(dataset, "view", "v1")
        self._define(dataset, "routine", "f1")

    def edit(self, dataset, contents):
        weights = {
            self.insert: 5,
            self.update: 5,
            self.delete: 3,
            self.delete_day: 2,
            self.delete_most: 1,
            self.rebuild: 3,
            self.add_column: 1,
            self.create_table: 2,
            self.define: 3,
            self.drop: 2,
            self.change_kind: 0.5,
            self.label: 2,
        }
        while True:
            (action,) = self.dice.choices(list(weights), list(weights.values()))
            if edit := action(dataset, contents):
                return edit

    def insert(self, dataset, contents):
        if name := self._table(contents):
            rows = self._rows([self.dice.choice([0, 0, 1, 3])], self.dice.randint(1, 2))
            self.sandbox.append_rows(f"{dataset}.{name}", rows)
            return Edit(name, f"insert ids {[r['id'] for r in rows]} on {rows[0]['day']} in {name}")
        return None

    def update(self, dataset, contents):
        """Keep the row count, the size and the time column."""
        change = f"UPDATE {{}} SET total = {next(self.numbers)} WHERE id = {{id}}"
        return self._about_a_row(dataset, contents, change)

    def delete(self, dataset, contents):
        return self._about_a_row(dataset, contents, "DELETE {} WHERE id = {id}")

    def delete_day(self, dataset, contents):
        return self._about_a_row(dataset, contents, "DELETE {} WHERE day = '{day}'")

    def delete_most(self, dataset, contents):
        change = self.dice.choice(["DELETE {} WHERE id != {id}", "TRUNCATE TABLE {}"])
        likely = {name: contents[name] for name in ("large", "visits") if name in contents}
        return self._about_a_row(dataset, likely, change)

    def rebuild(self, dataset, contents):
        """Replace a table by a query, as dbt does: mostly with the same rows and layout."""
        if not (name := self._table(contents)):
            return None
        is_by_day = contents[name].is_by_day != (self.dice.random() < 0.2)
        changed = f"* REPLACE (total + {1000 * next(self.numbers)} AS total)"
        columns = self.dice.choice(["*", "*", changed, COLUMNS])
        layout = " PARTITION BY day" * is_by_day
        change = f"CREATE OR REPLACE TABLE {{0}}{layout} AS SELECT {columns} FROM {{0}}"
        if is_by_day != contents[name].is_by_day:
            # BigQuery replaces no table by one that is partitioned differently.
            change = (
                f"CREATE TABLE `{dataset}.tmp`{layout} AS SELECT {columns} FROM {{0}}; "
                f"DROP TABLE {{0}}; ALTER TABLE `{dataset}.tmp` RENAME TO {name}"
            )
        return self._sql(dataset, name, change)

    def add_column(self, dataset, contents):
        if not (name := self._table(contents)):
            return None
        number = next(self.numbers)
        change = f"ALTER TABLE {{0}} ADD COLUMN c{number} INT64"
        if self.dice.random() < 0.5:
            change += f"; UPDATE {{0}} SET c{number} = {number} WHERE MOD(id, 2) = 0"
        return self._sql(dataset, name, change)

    def create_table(self, dataset, contents):
        name = self.dice.choice(NAMES["table"])
        return None if name in contents else self._new_table(dataset, name)

    def define(self, dataset, contents):
        kind = self.dice.choice(["view", "routine"])
        name = self.dice.choice(NAMES[kind])
        is_free = name not in contents or contents[name].kind == kind
        return self._define(dataset, kind, name, ANCHOR in contents) if is_free else None

    def drop(self, dataset, contents, kinds=("table", "view", "routine")):
        names = [n for n in sorted(contents.keys() - {ANCHOR, *RULED}) if contents[n].kind in kinds]
        if not names:
            return None
        name = self.dice.choice(names)
        kind = contents[name].kind.replace("routine", "function").upper()
        return self._sql(dataset, name, f"DROP {kind} {{0}}")

    def change_kind(self, dataset, contents):
        if not (dropped := self.drop(dataset, contents, ("table", "view"))):
            return None
        name = dropped.name
        if contents[name].kind == "view":
            made = self._new_table(dataset, name)
        else:
            made = self._define(dataset, "view", name, ANCHOR in contents)
        return Edit(name, f"{dropped.story}; {made.story}")

    def label(self, dataset, contents):
        if not (names := sorted(n for n, each in contents.items() if each.kind != "routine")):
            return None
        name, number = self.dice.choice(names), next(self.numbers)
        self.site.patch(f"{dataset}.{name}", labels={"team": f"t{number}"}, description=str(number))
        return Edit(name, f"set a label and a description on {name}", is_write=False)

    def _table(self, contents):
        """Choose a table, and more often one that rules apply to."""
        tables = sorted(n for n, each in contents.items() if each.kind == "table" and n != ANCHOR)
        tables += [name for name in tables if name in RULED] * 2
        return self.dice.choice(tables) if tables else None

    def _about_a_row(self, dataset, contents, change):
        name = self._table(contents)
        if not name or not contents[name].rows:
            return None
        row = self.dice.choice(sorted(map(dict, contents[name].rows), key=lambda row: row["id"]))
        return self._sql(dataset, name, change.replace("{}", "{0}"), **row)

    def _define(self, dataset, kind, name, may_read=True):
        number = next(self.numbers)
        if kind == "routine":
            return self._sql(dataset, name, f"CREATE OR REPLACE FUNCTION {{0}}() AS ({number})")
        reads = f" FROM `{dataset}.{ANCHOR}`" * (may_read and self.dice.random() < 0.5)
        return self._sql(dataset, name, f"CREATE OR REPLACE VIEW {{0}} AS SELECT {number} n{reads}")

    def _new_table(self, dataset, name):
        layout, rows = self.dice.choice([BY_DAY, None]), self._rows(range(self.dice.randint(0, 3)))
        self._create(f"{dataset}.{name}", rows, layout)
        by_day = " by day" * bool(layout)
        return Edit(name, f"create table {name}{by_day} with ids {[row['id'] for row in rows]}")

    def _create(self, name, rows, layout):
        self.sandbox.create_table(
            name, SCHEMA, rows, **{"timePartitioning": layout} if layout else {}
        )

    def _rows(self, days_ago, each=1):
        days = [str(self.today() - timedelta(ago)) for ago in days_ago for _ in range(each)]
        return [
            {"id": number, "day": day, "total": number, "note": "n", "updated_at": 1}
            for day, number in zip(days, self.numbers, strict=False)
        ]

    def _sql(self, dataset, name, template, **values):
        for statement in template.split("; "):
            text = statement.format(f"`{dataset}.{name}`", **values)
            self.sandbox.query(text, project=dataset.partition(".")[0])
        return Edit(name, template.format(name, **values))
