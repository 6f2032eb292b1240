"""Measure `bqsync scan` on model-labelled columns of Faker's values, and on the flights.

Usage: python benchmarks/scan_accuracy.py [tuning|held-out|flights]...
"""

import sys
from importlib import import_module

import bqsync
from bqsync.sandbox import Sandbox

ROWS = 60


def scan(sandbox: Sandbox, dataset: str) -> bqsync.ScanResult:
    return bqsync.scan(bqsync.Spec(pairs=[dataset], endpoint=sandbox.url))


def measure(name: str) -> None:
    """Each column is (name, type, kind or None, a function of the row's number)."""
    tables = import_module(f"scan_{name.replace('-', '_')}").TABLES
    labels = {}
    with Sandbox() as sandbox:
        sandbox.create_dataset("p.d")
        for table, columns in tables.items():
            fields: list[dict] = []
            rows: list[dict] = [{} for _ in range(ROWS)]
            for column, kind, label, make in columns:
                labels[table, column] = label
                record, _, leaf = column.rpartition(".")
                mode = "REPEATED" if kind.endswith("[]") else "NULLABLE"
                field = {"name": leaf, "type": kind.removesuffix("[]"), "mode": mode}
                if record and not any(each["name"] == record for each in fields):
                    fields.append({"name": record, "type": "RECORD", "fields": []})
                parent = next((each["fields"] for each in fields if each["name"] == record), fields)
                parent.append(field)
                for number, row in enumerate(rows):
                    (row.setdefault(record, {}) if record else row)[leaf] = make(number)
            sandbox.create_table(f"p.d.{table}", fields, rows)
        found = {(c.table.name, c.column): c for c in scan(sandbox, "p.d").columns}
    personal = [key for key, label in labels.items() if label]
    others = [key for key, label in labels.items() if not label]
    hits = [key for key in personal if found[key].is_personal]
    right = sum(found[key].kind == labels[key] or found[key].embedded for key in hits)
    flagged = [key for key in others if found[key].kind]
    print(
        f"{name}: found {len(hits)} of {len(personal)} personal columns ({right} as their kind), "
        f"and flagged {len(flagged)} of {len(others)} others"
    )
    for key, label in labels.items():
        if found[key].kind != label and not (label and found[key].embedded):
            print(f"  {'.'.join(key)}: {label}, found {found[key].kind}: {found[key].evidence[0]}")


def measure_flights() -> None:
    import flights
    from google.cloud import bigquery

    with Sandbox() as sandbox:
        flights.seed(bigquery.Client("nyc-us", **flights.anonymous(sandbox.url)), 2)
        columns = scan(sandbox, flights.SOURCE).columns
    flagged = [f"{c.table.name}.{c.column} ({c.kind})" for c in columns if c.kind]
    print(f"flights: flagged {len(flagged)} of {len(columns)} columns", *flagged)


if __name__ == "__main__":
    for each in sys.argv[1:] or ("tuning", "held-out", "flights"):
        measure_flights() if each == "flights" else measure(each)
