"""The SQL of rules and of time travel, as Google's analyser reads it."""

from dataclasses import replace
from datetime import date

import pytest

from bqsync import Spec
from bqsync.config.settings import check
from bqsync.model.names import ObjectName
from bqsync.model.objects import Kind, Object
from bqsync.read.rules import reading_of
from bqsync.sql import masks, transfer
from tests.support.analyser import Table, start_analyser
from tests.support.edge_values import field, record

SOURCE, STAGING = ObjectName.parse("p.d.t"), ObjectName.parse("p.d.staging")
PLAIN = [field(f"a_{kind}", kind) for kind in masks.HASHABLE]
COLLATED = field("words") | {"mode": "REPEATED", "collation": "und:ci"}
DEEP = record("deep", field("y"), field("z"), COLLATED, record("more", COLLATED))
FIELDS = [
    *PLAIN,
    *(each | {"name": f"many_{each['name']}", "mode": "REPEATED"} for each in PLAIN),
    record("inner", field("x"), COLLATED, DEEP | {"mode": "REPEATED"}),
]


@pytest.mark.xdist_group("zetasql")
@pytest.mark.parametrize("mask", ["hash", "null"])
def test_every_mask_gives_the_type_of_its_column(mask, monkeypatch):
    monkeypatch.setenv("BQSYNC_MASK_SALT", "a long secret text")
    rule = {
        "tables": "t",
        "where": "a_INTEGER > 0 -- why",
        "sample": {"by": "inner.x", "percent": 1},
        "mask": dict.fromkeys([*(f["name"] for f in FIELDS[:-1]), "inner.deep.y"], mask),
    }
    settings, _ = check(Spec(pairs=["p.d=q.d"], rules=[rule]), date.min)
    resource = {"schema": {"fields": FIELDS}, "timePartitioning": {"type": "DAY"}}
    source = Object(SOURCE, Kind.TABLE, resource)
    reading = reading_of(settings, settings.rules, source)
    shape = {"fields": source.fields, "partitioning": source.partitioning}

    def statement(reading):
        sql = transfer.stage_statement(source=reading, staging=STAGING, ids=["20240101"], **shape)
        return sql.replace(f"@{masks.SALT_PARAMETER}", "'salt'")

    tables = {
        str(SOURCE): Table(source.fields, by_ingestion=True),
        str(STAGING): Table(transfer.transit_fields(**shape, encoded=False)),
    }
    start_analyser().check(statement(reading), tables)
    start_analyser().parse(statement(replace(reading, as_of_ms=1)))
