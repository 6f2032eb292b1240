"""A filter and the masks of keys follow references, so that a subset keeps its joins."""

import json
from datetime import date

import pytest

from bqsync import State, UsageError
from bqsync.config.dbt import read_manifest, reference_rules
from bqsync.read import unchanged
from tests.support.edge_values import field
from tests.support.site import outcome
from tests.support.tables import BY_DAY

GERMANS = {"tables": "^customers$", "where": "country = 'DE'"}
ITEMS = {"tables": "^items$", "references": {"order_id": "orders.id"}}
KEEP = {"tables": ".", "keep": ["*"]}


@pytest.fixture
def site(near):
    return near


@pytest.fixture(autouse=True)
def salt(monkeypatch):
    monkeypatch.setenv("BQSYNC_MASK_SALT", "a long secret text")


def table(site, name, columns, rows, refers=None, dataset=None, **resource):
    """Create a table of strings. `refers` is a column, and the table whose id it holds."""
    names = columns.split()
    keys = {"primaryKey": {"columns": ["id"]}} if "id" in names else {}
    if refers:
        place = zip(
            ("projectId", "datasetId", "tableId"), (*site.src.split("."), refers[1]), strict=True
        )
        pair = {"referencingColumn": refers[0], "referencedColumn": "id"}
        keys["foreignKeys"] = [{"referencedTable": dict(place), "columnReferences": [pair]}]
    schema = [field(n, "DATE" if n == "day" else "STRING") for n in names]
    resource |= {"tableConstraints": keys} if keys else {}
    rows = [dict(zip(names, row, strict=True)) for row in rows]
    site.sandbox.create_table(f"{dataset or site.src}.{name}", schema, rows, **resource)


def shop(site, *rules):
    table(site, "customers", "id country", [("c1", "DE"), ("c2", "FR")])
    orders = [("o1", "c1", "2024-01-01"), ("o2", "c2", "2024-01-02"), ("o3", None, "2024-01-01")]
    layout = {"timePartitioning": BY_DAY, "requirePartitionFilter": True}
    table(site, "orders", "id customer day", orders, ("customer", "customers"), **layout)
    table(site, "items", "n order_id", [("1", "o1"), ("2", "o2"), ("3", "o3"), ("4", None)])
    site.options["rules"] = [*rules]


def values(site, name, column, dataset=None):
    return {row[column] for row in site.sandbox.rows(f"{dataset or site.dst}.{name}")}


def swap_countries(site):
    site.sql("UPDATE `{src}.customers` SET country = IF(country = 'DE', 'FR', 'DE') WHERE TRUE")


def test_children_follow_their_parent_to_any_depth_and_when_only_it_changes(site, monkeypatch):
    monkeypatch.setattr(unchanged, "MANY_OBJECTS", 1)
    shop(site, GERMANS, ITEMS)

    site.sync()
    assert values(site, "orders", "id") == {"o1", "o3"}
    assert values(site, "items", "n") == {"1", "3", "4"}
    site.assert_converged()
    assert not site.plan(scan=False).steps

    swap_countries(site)
    assert outcome(site.plan(scan=False), "items").state is not State.UNCHANGED
    site.sync()
    assert values(site, "items", "n") == {"2", "3", "4"}
    assert site.verify().verdict == "equal"

    site.options["rules"] = [
        GERMANS | {"where": "TRUE"},
        ITEMS | {"references": {"order_id": False}},
    ]
    assert outcome(site.try_sync(), "items").code == "unmasked"


def test_parents_and_children_are_read_at_one_instant(far, sandbox):
    site = far
    own = {"tables": "^customers$", "where": f"id IN (SELECT id FROM `{site.src}.customers` c)"}
    shop(site, GERMANS, ITEMS, own)
    swapped = []

    def swap_once(_job):
        if not swapped and any(name.startswith(f"{site.dst}.") for name in sandbox.tables()):
            swapped.append(True)
            sandbox.query(f"UPDATE `{site.src}.customers` SET country = 'DE' WHERE TRUE")

    sandbox.after_job.append(swap_once)
    site.sync()

    assert swapped and values(site, "customers", "id") == {"c1"}
    assert values(site, "items", "n") == {"1", "3", "4"}


@pytest.mark.parametrize("mask", ["hash", "sql:CONCAT('k', hash(id))"])
def test_the_mask_of_a_key_reaches_the_columns_that_refer_to_it(site, mask):
    shop(site, KEEP, ITEMS, {"tables": "customers|orders", "mask": {"id": mask}})

    site.sync(table_or_views_to_copy=["items"])
    site.sync()

    assert values(site, "orders", "customer") == {None, *values(site, "customers", "id")}
    assert values(site, "items", "order_id") == {None, *values(site, "orders", "id")}
    assert not values(site, "items", "order_id") & {"o1", "o2", "o3"}


def test_a_skipped_table_is_read_when_another_changes_its_mask(site, monkeypatch):
    monkeypatch.setattr(unchanged, "MANY_OBJECTS", 1)
    table(site, "a", "email", [("x",)])
    site.options["rules"] = [{"tables": ".", "mask": {"email": "hash"}}]
    site.sync()
    site.sync()
    narrow = [field("email") | {"maxLength": "20"}]
    site.sandbox.create_table(f"{site.src}.b", narrow, [{"email": "x"}])

    site.sync()

    assert values(site, "a", "email") == values(site, "b", "email")
    site.assert_converged()


@pytest.mark.parametrize("references", [{"x, y": "{}.p.a, b"}, {"x": "p.a", "y": "p.b"}])
def test_a_composite_key_in_another_dataset(site, references):
    other = site.dataset(site.source_project, "other", site.bq.get_dataset(site.src).location)
    table(site, "p", "a b", [("1", "1"), ("2", "2"), ("1", "2")])
    table(site, "c", "x y", [("1", "1"), ("1", "2"), ("9", None)], dataset=other)
    references = {k: v.format(site.src) for k, v in references.items()}
    rules = [{"tables": "p", "where": "a = b"}, {"tables": "c", "references": references}]

    pairs = [f"{site.src}={site.dst}", f"{other}={site.dst}_other"]

    site.sync(rules=rules, pairs=pairs, dst_location=site.bq.get_dataset(site.dst).location)

    assert values(site, "c", "y", f"{site.dst}_other") == {"1", None}


def test_a_cycle_is_refused_by_name_with_the_way_to_break_it(site):
    table(site, "staff", "id boss", [("1", "2"), ("2", None)])
    rule = {"tables": "staff", "where": "id = '1'", "references": {"boss": "staff.id"}}

    reason = outcome(site.try_sync(rules=[rule]), "staff").reason

    assert "cycle staff -> staff" in reason and 'references = { "boss" = false }' in reason
    site.sync(rules=[rule, {"tables": "staff", "references": {"boss": False}}])
    assert values(site, "staff", "boss") == {"2"}


def test_a_reference_that_does_not_fit_is_refused(site):
    shop(site, GERMANS)
    for target, fault in (("order.id", "no table of the sources"), ("orders.no", "does not exist")):
        rules = [GERMANS, ITEMS | {"references": {"order_id": target}}]
        assert fault in outcome(site.plan(rules=rules, scan=False), "items").reason
    for target in ("orders", "orders.a, b", 3, True, ""):
        with pytest.raises(UsageError, match="cannot be read"):
            site.plan(rules=[ITEMS | {"references": {"order_id": target}}])


def test_dbt_relationships_are_references(site, tmp_path):
    shop(site)
    project, dataset = site.src.split(".")

    def node(kind, name, **more):
        place = {"database": project, "schema": dataset, "alias": name}
        return {"resource_type": kind, "name": name, "fqn": ["shop", name], **place, **more}

    def relationship(parent, column):
        given = {"to": f"ref('{parent}')", "field": "id", "column_name": column}
        return node(
            "test",
            parent,
            attached_node="model.items",
            depends_on={"nodes": [f"model.{parent}", "model.items"]},
            test_metadata={"name": "relationships", "kwargs": given},
        )

    nodes = {f"model.{name}": node("model", name) for name in ("orders", "items", "absent")}
    nodes |= {"test.a": relationship("orders", "order_id"), "test.b": relationship("absent", "n")}
    (tmp_path / "manifest.json").write_text(json.dumps({"nodes": nodes, "sources": {}}))

    site.sync(rules=[GERMANS, *reference_rules(read_manifest(tmp_path / "manifest.json"))])

    assert values(site, "items", "n") == {"1", "3", "4"}


def test_a_shard_outside_the_window_must_have_the_mask_of_its_key(site):
    table(site, "customers", "id", [("c1",)])
    for day in ("01", "09"):
        table(site, f"log_202401{day}", "who", [("c1",)], ("who", "customers"))
    site.sync()
    site.options["rules"] = [KEEP, {"tables": "customers", "mask": {"id": "hash"}}]
    window = {"window_shards": True, "latest_date": date(2024, 1, 9), "days_before_latest_day": 1}

    assert outcome(site.try_sync(**window), "log_20240101").code == "unmasked"

    site.sync()
    site.sync(**window)
    assert values(site, "log_20240101", "who") == values(site, "customers", "id")
