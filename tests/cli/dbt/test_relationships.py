"""The `relationships` tests of `--dbt-manifest` are references."""

from pathlib import Path

MANIFEST = Path(__file__).parents[2] / "fixtures" / "dbt" / "travel_manifest.json"


def test_a_filter_follows_a_relationships_test(on_sandbox, sandbox):
    sandbox.create_dataset("shop-us.analytics")
    sandbox.create_dataset("dr.analytics")
    for name in ("stg_cars", "stg_guests"):
        sandbox.create_table(f"shop-us.analytics.{name}", "id:INT64", [{"id": 1}, {"id": 2}])
    Path("bqsync.toml").write_text('[[rules]]\ntables = "stg_guests"\nwhere = "id = 1"')

    ran = on_sandbox("sync", "shop-us.analytics=dr.analytics", "--dbt-manifest", MANIFEST)

    assert ran.code == 0, ran
    assert sandbox.rows("dr.analytics.stg_cars") == [{"id": 1}]
