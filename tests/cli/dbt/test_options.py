"""`--dbt-manifest`, `--dbt-select` and `--dbt-exclude` in a run."""

import json
import shutil
from pathlib import Path

import pytest

from bqsync import UsageError, dbt_relations
from tests.cli.dbt.real_dbt import MANIFEST


def test_nothing_outside_the_selection_is_copied_or_deleted(on_sandbox, sandbox):
    tables = {
        "shop-us.analytics": "fct_revenue revenue countries scratch",
        "shop-us.raw": "events_20250101 other",
        "dr.analytics": "stg_customers kept",
        "dr.raw": "",
    }
    for dataset, names in tables.items():
        sandbox.create_dataset(dataset)
        for name in names.split():
            sandbox.create_table(f"{dataset}.{name}", "id:INT64", [{"id": 1}])

    selection = ("--dbt-manifest", MANIFEST, "--dbt-select", "tag:nightly source:raw")
    ran = on_sandbox("sync", "shop-us.analytics=dr.analytics", "shop-us.raw=dr.raw", *selection)

    assert ran.code == 0, ran
    assert {name for name in sandbox.tables() if name.startswith("dr.")} == {
        "dr.analytics._bqsync_ledger",
        "dr.raw._bqsync_ledger",
        "dr.analytics.fct_revenue",
        "dr.analytics.stg_customers",
        "dr.analytics.kept",
        "dr.raw.events_20250101",
    }
    assert "dbt relations in shop-us.analytics_finance are left out" in ran.err


def test_a_manifest_is_found_beside_the_config_file(spec_of):
    Path("project").mkdir()
    shutil.copy(MANIFEST, "project")
    Path("project/bqsync.toml").write_text("dbt_manifest = 'manifest.json'\ndbt_select = 'tax'")
    spec = spec_of("sync", "shop-us.*=dr.*", "--config", "project/bqsync.toml")
    assert spec.only == ["shop-us.analytics_finance.tax"]


@pytest.mark.parametrize(
    ("metadata", "selector", "message"),
    [
        ({"dbt_schema_version": "x/dbt/run-results/v6.json"}, "None", "is not a dbt manifest"),
        ({"adapter_type": "duckdb"}, "None", "was made for duckdb"),
        ({}, "revenu", "did you mean revenue?"),
        ({}, "tag:nightl", "did you mean nightly?"),
        ({}, "paid_orders", "selects no table or view"),
        ({}, "revenue,tax", "a comma means and"),
        ({}, "state:modified", "'state:modified' is not supported; let dbt resolve it"),
        ({}, "orders", "write source:*.orders"),
        ({}, "tax", "they are in shop-us.analytics_finance"),
    ],
)
def test_mistakes_are_named(on_sandbox, metadata, selector, message):
    manifest = json.loads(MANIFEST.read_text())
    manifest["metadata"] |= metadata
    Path("manifest.json").write_text(json.dumps(manifest))
    flags = ("--dbt-manifest=manifest.json", f"--dbt-select={selector}")
    ran = on_sandbox("plan", "shop-us.analytics=dr.analytics", *flags)
    assert ran.code == 2
    assert message in ran.err


@pytest.mark.parametrize("flag", ["--dbt-select", "--dbt-exclude"])
def test_a_selection_needs_a_manifest(on_sandbox, flag):
    assert f"{flag} needs --dbt-manifest" in on_sandbox("plan", "a.b=c.d", flag, "tax").err


def test_an_exclusion_means_the_same_wherever_it_is_given(spec_of, monkeypatch):
    expected = ["shop-us.analytics.fct_revenue", "shop-us.analytics.stg_orders"]
    run = ("sync", "shop-us.*=dr.*", "--dbt-manifest", MANIFEST, "--dbt-select=+revenue")
    assert spec_of(*run, "--dbt-exclude=countries", "--dbt-exclude=source:*").only == expected
    assert dbt_relations(MANIFEST, "+revenue", ["countries", "source:*"]) == expected
    assert dbt_relations(str(MANIFEST), exclude="countries source:* tax tag:pii+") == expected
    Path("bqsync.toml").write_text("dbt_exclude = ['countries', 'source:*']")
    assert spec_of(*run).only == expected
    monkeypatch.setenv("BQSYNC_DBT_EXCLUDE", "1+stg_orders countries")
    assert spec_of(*run).only == expected[:1]


def test_an_exclusion_that_matches_nothing_is_named(on_sandbox, sandbox):
    sandbox.create_dataset("shop-us.raw")
    run = ("plan", "shop-us.raw=dr.raw", "--dst-location=US", "--dbt-manifest", MANIFEST)
    ran = on_sandbox(*run, "--dbt-exclude=tag:pi")
    assert ran.code == 0, ran
    assert "--dbt-exclude: nothing in the manifest matches 'tag:pi'; did you mean pii?" in ran.err


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"select": "tax", "exclude": "marts"}, "'marts' leaves no table or view"),
        ({"exclude": "state:modified"}, "--dbt-exclude: 'state:modified' is not supported"),
        ({"select": ""}, "select holds an empty selector"),
    ],
)
def test_a_selection_is_never_empty_or_widened(selection, message):
    with pytest.raises(UsageError, match=message):
        dbt_relations(MANIFEST, **selection)
