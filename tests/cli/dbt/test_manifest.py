"""Reading manifests: dbt Fusion's, incomplete ones and large ones."""

import json
import sys
from pathlib import Path

import pytest

from bqsync import UsageError, dbt_relations
from bqsync.config.dbt import read_manifest
from tests.cli.dbt.real_dbt import FIXTURES, MANIFEST


def test_an_exposure_reads_through_ephemeral_models():
    [exposure] = read_manifest(MANIFEST).exposures
    assert (exposure.name, exposure.owner) == ("weekly_revenue", "finance@example.com")
    assert [relation.name for relation in exposure.relations] == ["fct_revenue", "stg_orders"]


def saved(document):
    Path("manifest.json").write_text(json.dumps(document))
    return Path("manifest.json")


def without_nulls(value):
    if not isinstance(value, dict):
        return value
    return {key: without_nulls(item) for key, item in value.items() if item is not None}


@pytest.mark.parametrize("label", ["https://schemas.getdbt.com/dbt/manifest/v20.json", "", None])
def test_a_manifest_is_judged_by_its_fields_not_its_label(label):
    original = FIXTURES / "travel_manifest.json"
    document = without_nulls(json.loads(original.read_text()))
    document["metadata"] |= {"dbt_schema_version": label, "dbt_version": "2.0.0-beta.48"}
    for node in document["nodes"].values():
        node["config"]["meta"] = None
    for selector in ("*", "+tag:finance", "@models/staging", "version:latest", "source:*+1"):
        assert dbt_relations(saved(document), selector) == dbt_relations(original, selector)


@pytest.mark.parametrize("field", ["resource_type", "name", "fqn", "database", "schema", "alias"])
def test_a_missing_field_is_named(field):
    document = json.loads(MANIFEST.read_text())
    del document["nodes"]["model.shop.tax"][field]
    with pytest.raises(UsageError, match=f"model.shop.tax has no usable field '{field}'"):
        read_manifest(saved(document))


@pytest.mark.parametrize(
    ("field", "selector"), [("depends_on", "revenue+"), ("original_file_path", "models/marts")]
)
def test_a_field_that_only_some_selectors_need_stops_only_those(field, selector):
    document = json.loads(MANIFEST.read_text())
    del document["nodes"]["model.shop.tax"][field]
    assert dbt_relations(saved(document), "tax") == ["shop-us.analytics_finance.tax"]
    with pytest.raises(UsageError, match=f"model.shop.tax has no usable field '{field}'"):
        dbt_relations(saved(document), selector)


def large_manifest(models):
    """Return a chain of models, every other one ephemeral, with an exposure for each twenty."""

    def entry(kind, number, parent):
        name, folder = f"{kind}{number}", f"folder{number // 10}"
        return {
            "resource_type": kind,
            "name": name,
            "fqn": ["shop", folder, name],
            "original_file_path": f"models/{folder}/{name}.sql",
            "database": "shop-us",
            "schema": "analytics",
            "alias": name,
            "config": {"materialized": "ephemeral" if number % 2 else "table"},
            "depends_on": {"nodes": [f"model{parent}"]},
        }

    return {
        "nodes": {f"model{n}": entry("model", n, n - 1) for n in range(models)},
        "sources": {},
        "exposures": {f"exposure{n}": entry("exposure", n, n) for n in range(1, models, 20)},
    }


def lines_run(models):
    """Count the lines of Python that a selection runs, which unlike time does not vary."""
    path, count = saved(large_manifest(models)), 0
    names = [f"shop.folder{n // 10}.model{n}" for n in range(0, models, 5)]

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        selected = dbt_relations(path, ["+exposure:* @model0 models/*/*.sql", *names], "folder0")
    finally:
        sys.settrace(before)
    assert len(selected) == models // 2 - 5
    return count


def test_ten_times_the_nodes_take_ten_times_the_work():
    assert lines_run(1000) < 11 * lines_run(100)


def versioned(config, dbt_version="1.12.0", others=(), **sections):
    """Save a manifest with two versions of the model guests, and some other models."""

    def model(name, alias, **more):
        place = {"database": "us", "schema": "shop", "alias": alias}
        return {"resource_type": "model", "name": name, "fqn": ["shop", name], **place, **more}

    nodes = {name: model(name, "guests") for name in others} | {
        f"v{n}": model("guests", f"guests_v{n}", version=n, latest_version=2, config=config)
        for n in (1, 2)
    }
    metadata = {"dbt_version": dbt_version}
    return saved({"metadata": metadata, "nodes": nodes, "sources": {}, **sections})


@pytest.mark.parametrize(
    ("setting", "dbt_version", "pointer"),
    [
        ({"enabled": True, "alias": None}, "1.12.0", "guests"),
        ({"enabled": True, "alias": "current"}, "1.12.0", "current"),
        (True, "1.12.0", "guests"),
        ({"enabled": None, "alias": None}, "1.12.0", "guests"),
        (None, "2.0.0", "guests"),
        ({"enabled": False}, "2.0.0", None),
        (None, "1.11.0", None),
    ],
)
def test_the_latest_version_brings_its_pointer(setting, dbt_version, pointer):
    path = versioned({"latest_version_pointer": setting} if setting else {}, dbt_version)
    expected = {f"us.shop.{name}" for name in ("guests_v2", pointer) if name}
    assert set(dbt_relations(path, "version:latest")) == expected
    assert dbt_relations(path, exclude="version:latest") == ["us.shop.guests_v1"]


def test_a_pointer_does_not_select_another_models_table():
    path = versioned({"latest_version_pointer": {}}, others=["private"])
    assert dbt_relations(path, "version:latest") == ["us.shop.guests_v2"]


@pytest.mark.parametrize(("package", "is_named"), [("dbt", False), ("shop", True)])
def test_a_macro_that_renames_pointers_is_named(caplog, package, is_named):
    macros = {f"macro.{package}.generate_latest_version_pointer_alias": {}}
    dbt_relations(versioned({"latest_version_pointer": True}, macros=macros))
    assert ("with a macro" in caplog.text) == is_named


@pytest.mark.parametrize("is_built", [True, False])
def test_a_sync_copies_the_pointer_if_dbt_built_it(on_sandbox, sandbox, shop, is_built):
    sandbox.create_table("us.shop.guests_v2", "id:INT64", [{"id": 1}])
    if is_built:
        sandbox.create_view("us.shop.guests", "SELECT * FROM `us.shop.guests_v2`")
    path = versioned({"latest_version_pointer": {"enabled": None}})
    ran = on_sandbox("sync", shop, "--dbt-manifest", path, "--dbt-select", "version:latest")
    assert (ran.code, bool(sandbox.table("dr.shop.guests"))) == (0, is_built)
