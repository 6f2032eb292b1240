"""Small tables, and two engines to run a query on them."""

import re
from dataclasses import dataclass

from bqsync.model.fingerprints import ALL_COLUMNS
from bqsync.model.names import ObjectName
from bqsync.model.partitioning import Partitioning
from bqsync.sql.columns import choose_columns
from bqsync.sql.fingerprints import fingerprint_queries, read_fingerprints
from bqsync.sql.templates import identifier
from tests.support.analyser import Table
from tests.support.edge_values import field

TABLE = ObjectName("p", "d", "t")
STAGING = ObjectName("p", "d", "staging")
COPY = ObjectName("p", "d", "copy")
TIME_COLUMNS = re.compile("modifi.*time|update.*time|creat.*time|version")


def everything(fields):
    return choose_columns(fields, ALL_COLUMNS, TIME_COLUMNS)


class Engine:
    """Holds one table at a time. A row is the SQL of its values, separated by commas."""

    def fingerprints(self, fields, rows, *, partitioning=None, selection=None, ids=None):
        self.fill(fields, rows, partitioning)
        selection = selection or everything(fields)
        queries = fingerprint_queries(TABLE, fields, partitioning, selection, ids)
        return read_fingerprints([self.run(query) for query in queries])


class Reference(Engine):
    def __init__(self, analyser):
        self.analyser = analyser

    def fill(self, fields, rows, partitioning=None):
        by_ingestion = bool(partitioning and partitioning.by_ingestion)
        self.table = Table(fields, by_ingestion, " UNION ALL ".join(f"SELECT {r}" for r in rows))

    def run(self, query):
        return self.analyser.run(query, {str(TABLE): self.table})


class Sandboxed(Engine):
    def __init__(self, sandbox):
        self.sandbox = sandbox
        sandbox.create_dataset(str(TABLE.parent))

    def fill(self, fields, rows, partitioning=None, table=TABLE):
        self.run(f"DROP TABLE IF EXISTS `{table}`")
        self.sandbox.create_table(str(table), fields, **_settings(partitioning))
        names = [identifier(f["name"]) for f in fields]
        if partitioning and partitioning.by_ingestion:
            names.append("_PARTITIONTIME")
        if rows:
            values = ", ".join(f"({row})" for row in rows)
            self.run(f"INSERT INTO `{table}` ({', '.join(names)}) VALUES {values}")

    def run(self, query):
        return self.sandbox.query(query)


def _settings(partitioning):
    if partitioning is None:
        return {}
    if partitioning.by_time:
        column = {"field": partitioning.column} if partitioning.column else {}
        scheme = {"timePartitioning": {"type": partitioning.unit, **column}}
    else:
        bounds = {key: str(getattr(partitioning, key)) for key in ("start", "end", "interval")}
        scheme = {"rangePartitioning": {"field": partitioning.column, "range": bounds}}
    return {**scheme, "requirePartitionFilter": True}


@dataclass(frozen=True)
class Partitioned:
    """`keys` maps the SQL of a partitioning value to the id of the partition that holds it."""

    partitioning: Partitioning
    keys: dict[str, str]

    @property
    def fields(self):
        column, kind = self.partitioning.column, self.partitioning.column_type
        return [field("note"), *([field(column, kind)] if column else [])]

    def rows(self, note="row"):
        return [f"'{note}', {key}" for key in self.keys]

    def counts(self, ids=None):
        held = list(self.keys.values())
        return {id_: held.count(id_) for id_ in held if ids is None or id_ in ids}

    def __str__(self):
        return f"{self.partitioning} {self.partitioning.column_type}"


def _by_time(unit, kind):
    digits = {"HOUR": 10, "DAY": 8, "MONTH": 6, "YEAR": 4}[unit]
    times = {
        "1959-12-31 23:59:59.999999": "__UNPARTITIONED__",
        "1960-01-01 00:00:00": "1960010100"[:digits],
        "2023-12-31 23:59:59.999999": "2023123123"[:digits],
        "2024-01-01 00:00:00": "2024010100"[:digits],
        "2024-02-29 13:30:00": "2024022913"[:digits],
        "2159-12-31 23:59:59.999999": "2159123123"[:digits],
        "2160-01-01 00:00:00": "__UNPARTITIONED__",
        "0001-01-01 00:00:00": "__UNPARTITIONED__",
    }
    keys = {f"{kind} '{t[:10] if kind == 'DATE' else t}'": id_ for t, id_ in times.items()}
    return Partitioned(
        Partitioning(unit, "order", kind), keys | {f"CAST(NULL AS {kind})": "__NULL__"}
    )


def _by_ingestion(unit, *ids):
    partitioning = Partitioning(unit)
    return Partitioned(partitioning, {f"TIMESTAMP '{partitioning.period(i)[0]}'": i for i in ids})


def _by_range(start, end, interval, keys):
    keys = {str(key): str(id_) for key, id_ in keys.items()} | {"CAST(NULL AS INT64)": "__NULL__"}
    return Partitioned(Partitioning("RANGE", "_row", "INTEGER", start, end, interval), keys)


_OUT = "__UNPARTITIONED__"
PARTITIONED = (
    *(
        _by_time(unit, kind)
        for unit in ("HOUR", "DAY", "MONTH", "YEAR")
        for kind in ("TIMESTAMP", "DATETIME", "DATE")
        if (unit, kind) != ("HOUR", "DATE")
    ),
    _by_ingestion("HOUR", "2023123123", "2024010100", "2024010102"),
    _by_ingestion("DAY", "19700101", "20240228", "20240229"),
    _by_ingestion("MONTH", "202312", "202401", "202403"),
    _by_ingestion("YEAR", "2023", "2024", "2159"),
    _by_range(
        -25, 22, 10, {-(2**63): _OUT, -26: _OUT, -25: -25, -6: -15, -5: -5, 4: -5, 21: 15, 22: _OUT}
    ),
    _by_range(
        -(2**62) * 3 // 2,
        2**62 * 3 // 2,
        2**61,
        {-1: -(2**61), 0: 0, 2**62 + 1: 2**62, 2**63 - 1: _OUT},
    ),
)
