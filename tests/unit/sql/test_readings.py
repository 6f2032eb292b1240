"""The SQL of rules and of time travel, as Google's analyser reads it."""

from dataclasses import replace
from datetime import date

import pytest

from bqsync import Spec
from bqsync.config.settings import check
from bqsync.model.links import KeyPair, Link
from bqsync.model.names import ObjectName
from bqsync.model.objects import Kind, Object
from bqsync.model.source import Reading
from bqsync.read.rules import Inherited, masked_key, reading_of
from bqsync.sql import joins, masks, transfer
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


@pytest.mark.xdist_group("zetasql")
def test_realistic_masks_and_joins(monkeypatch):
    monkeypatch.setenv("BQSYNC_MASK_SALT", "a long secret text")
    texts = [name for name in masks.MASKS if name != "null"]
    times = ("DATE", "DATETIME", "TIMESTAMP", "TIME")
    plain = [field(f"a_{name}") | {"collation": "und:ci"} for name in texts]
    plain += [field(f"a_{kind}", kind) for kind in times]
    many = [each | {"name": f"many{each['name'][1:]}", "mode": "REPEATED"} for each in plain]
    mask = {f["name"]: f["name"].partition("_")[2] for f in (*plain, *many)}
    mask = {name: "shift:30d" if kind in times else kind for name, kind in mask.items()}
    # Inside a statement, its tree is deeper than the analyser's client can decode.
    deep = masks.MASKS[mask.pop("many_digits")].sql("many_digits", many[0], 0)
    rule = {"tables": "t", "mask": mask | {"own": "sql:hash(t.own)"}}
    settings, _ = check(Spec(pairs=["p.d=q.d"], rules=[rule]), date.min)
    fields = [*plain, *many, field("own"), field("ref")]
    source = Object(SOURCE, Kind.TABLE, {"schema": {"fields": fields}})
    pairs = [
        KeyPair((f["name"].lower(),), ("own",), f, field("own")) for f in (plain[0], plain[-1])
    ]
    links = [Link(SOURCE, tuple(pairs[:n])) for n in (1, 2)]
    joined = {str(link): joins.has_parent(link, Reading(table=SOURCE), None) for link in links}
    foreign = {("ref",): ("sql:UPPER(id)", ("id",))}
    inherited = Inherited(masks=foreign, limits={}, joins=joined, instants={})
    reading = reading_of(settings, settings.rules, source, inherited)
    shape = {"fields": source.fields, "partitioning": None}
    tables = {
        str(SOURCE): Table(source.fields),
        str(STAGING): Table(transfer.transit_fields(**shape, encoded=False)),
    }
    key = masked_key(source, reading, [("a_email",), ("a_date",)])

    for sql in (
        f"SELECT {deep} FROM `{SOURCE}`",
        transfer.stage_statement(source=reading, staging=STAGING, ids=None, **shape),
        joins.orphans_query(reading, None, joined[str(links[1])]),
        *(joins.merged_keys_query(reading, None, key[:n]) for n in (1, 2)),
    ):
        start_analyser().check(sql.replace(f"@{masks.SALT_PARAMETER}", "'salt'"), tables)
