"""Views, materialized views and routines work at the destination, and only there."""

import pytest
from google.cloud import bigquery

from bqsync import State
from tests.support.site import outcome

ORDERS = [{"id": 1, "total": 10}, {"id": 2, "total": 30}]


@pytest.fixture(autouse=True)
def _(request):
    """Each site starts with one table."""
    name = next(n for n in ("site", "near", "far") if n in request.fixturenames)
    request.getfixturevalue(name).table("{src}.orders", "id:INT64,total:INT64", ORDERS)


def create(site, name, **resource):
    reference = bigquery.TableReference.from_string(site.name(name)).to_api_repr()
    site.bq.create_table(bigquery.Table.from_api_repr(resource | {"tableReference": reference}))


def create_routine(site, name, body, kind="PROCEDURE", **resource):
    reference = bigquery.RoutineReference.from_string(site.name(name)).to_api_repr()
    resource = {"language": "SQL", "routineType": kind} | resource
    resource |= {"routineReference": reference, "definitionBody": site.name(body)}
    site.bq.create_routine(bigquery.Routine.from_api_repr(resource))


def routine(site, name):
    return site.bq.get_routine(site.name(name)).to_api_repr()


def routines(site, dataset):
    return sorted(found.routine_id for found in site.bq.list_routines(site.name(dataset)))


def test_a_view_arrives_with_its_options_and_column_descriptions(site):
    query = site.name("SELECT id -- of an order\nFROM `{src}.orders`")
    view = {"query": query, "useLegacySql": False}
    create(site, "{src}.ids", view=view, description="Ids", labels={"tier": "gold"})
    described = {"fields": [{"name": "id", "type": "INTEGER", "description": "The order"}]}
    site.patch("{src}.ids", schema=described)

    site.assert_synced()

    copy = site.get("{dst}.ids")
    assert copy.view_query == site.name("SELECT id -- of an order\nFROM `{dst}.orders`")
    assert (copy.description, copy.labels) == ("Ids", {"tier": "gold"})
    assert copy.schema[0].description == "The order"


def test_a_changed_view_is_patched_and_its_new_columns_described(near):
    near.sql("CREATE VIEW `{src}.v` OPTIONS (description = 'old') AS SELECT id FROM `{src}.orders`")
    near.sync()
    near.sql("CREATE OR REPLACE VIEW `{src}.v` AS SELECT total FROM `{src}.orders`")
    near.patch(
        "{src}.v", schema={"fields": [{"name": "total", "type": "INT64", "description": "€"}]}
    )

    changed = outcome(near.assert_synced(), "v")

    copy = near.get("{dst}.v")
    assert (changed.state, changed.sql[1]) == (State.UPDATED, copy.view_query)
    assert (copy.description, copy.schema[0].description) == (None, "€")


def test_a_legacy_view_stays_legacy(near, sandbox):
    create(near, "{src}.old", view={"query": "SELECT id FROM [old-p:sales.orders]"})

    near.assert_synced()

    assert sandbox.table("new-p.sales_eu.old")["view"] == {
        "query": "SELECT id FROM [new-p:sales_eu.orders]",
        "useLegacySql": True,
    }


def test_a_wildcard_view_is_created_after_its_shards(far):
    for day in ("20240101", "20240102"):
        far.table(f"{{src}}.ev_{day}", "id:INT64", [{"id": int(day)}])
    far.sql("CREATE VIEW `{src}.all_events` AS SELECT id FROM `{src}.ev_*`")

    far.assert_synced()

    assert len(far.sql("SELECT * FROM `{dst}.all_events`")) == 2


def test_one_graph_orders_views_and_functions_across_pairs(far):
    source = far.dataset(far.source_project, "marts", "US")
    destination = far.dataset(far.destination_project, "marts_eu", "EU")
    far.sql(f"CREATE VIEW `{source}.m` AS SELECT total FROM `{{src}}.orders`")
    far.sql(f"CREATE FUNCTION `{{src}}.z`() AS ((SELECT SUM(total) FROM `{source}.m`))")
    far.sql("CREATE VIEW `{src}.a` AS SELECT `{src}`.z() AS total")
    pairs = [*far.options["pairs"], f"{source}={destination}"]

    result = far.sync(pairs=pairs)

    created = [step.subject.name.name for step in result.plan.steps if step.id.endswith("create")]
    assert created == ["m", "z", "a"]
    assert far.sql("SELECT total FROM `{dst}.a`") == [{"total": 40}]
    far.assert_converged(pairs=pairs)


INT = {"typeKind": "INT64"}
ROUTINES = {
    "sql function": (
        "x + 1",
        {"kind": "SCALAR_FUNCTION", "arguments": [{"name": "x", "dataType": INT}]},
    ),
    "javascript": (
        "return 'sales.orders'.length; // {src}.orders",
        {
            "kind": "SCALAR_FUNCTION",
            "language": "JAVASCRIPT",
            "returnType": INT,
            "determinismLevel": "DETERMINISTIC",
            "description": "Counts letters",
        },
    ),
    "aggregate": (
        "SUM(x) + y",
        {
            "kind": "AGGREGATE_FUNCTION",
            "arguments": [
                {"name": "x", "dataType": INT},
                {"name": "y", "dataType": INT, "isAggregate": False},
            ],
        },
    ),
    "unchecked procedure": ("BEGIN SELECT 1; END", {"strictMode": False}),
}


@pytest.mark.parametrize(("body", "resource"), ROUTINES.values(), ids=ROUTINES)
def test_a_routine_arrives_with_every_option(near, body, resource):
    create_routine(near, "{src}.f", body, **resource)

    near.sync()

    own = {"etag", "creationTime", "lastModifiedTime", "routineReference"}
    copy, original = (routine(near, name) for name in ("{dst}.f", "{src}.f"))
    assert {k: copy[k] for k in copy.keys() - own} == {
        k: original[k] for k in original.keys() - own
    }
    near.assert_converged()


def test_a_table_function_reads_the_destination_and_follows_a_change(far):
    create_sql = "CREATE OR REPLACE TABLE FUNCTION `{src}.over`(least INT64) AS "
    far.sql(create_sql + "SELECT id FROM `{src}.orders` WHERE total > least")
    far.sync()
    far.sql(create_sql + "SELECT id FROM `{src}.orders` WHERE total >= least")

    assert outcome(far.sync(), "over").state is State.UPDATED

    assert far.sql("SELECT id FROM `{dst}.over`(30)") == [{"id": 2}]
    far.assert_converged()


def test_a_function_that_became_a_procedure_is_replaced_and_one_that_went_is_removed(near):
    near.sql("CREATE FUNCTION `{src}.f`() AS (1)")
    near.sql("CREATE FUNCTION `{src}.g`() AS (2)")
    near.sync()
    for name in "fg":
        near.bq.delete_routine(near.name(f"{{src}}.{name}"))
    create_routine(near, "{src}.f", "BEGIN SELECT 1; END")

    near.sync()

    assert routines(near, "{dst}") == ["f"]
    assert routine(near, "{dst}.f")["routineType"] == "PROCEDURE"


def test_a_routine_and_a_table_may_share_a_name(near):
    near.sql("CREATE FUNCTION `{src}.orders`() AS (1)")

    near.assert_synced()

    assert routines(near, "{dst}") == ["orders"]


def test_recursive_procedures_arrive(near):
    calls = {"ping": "pong", "pong": "ping", "loop": "loop"}
    for name, callee in calls.items():
        create_routine(near, f"{{src}}.{name}", f"CALL `{{src}}.{callee}`();", strictMode=False)
    strict = near.bq.get_routine(near.name("{src}.ping")).to_api_repr() | {"strictMode": True}
    near.bq.update_routine(bigquery.Routine.from_api_repr(strict), ["strictMode", "type_", "body"])

    near.sync()

    for name, callee in calls.items():
        assert routine(near, f"{{dst}}.{name}")["definitionBody"] == near.name(
            f"CALL `{{dst}}.{callee}`();"
        )
    near.assert_converged()


def test_a_cycle_among_views_is_reported_with_its_path(near, sandbox):
    near.sql("CREATE VIEW `{src}.a` AS SELECT 1 AS x")
    near.sql("CREATE VIEW `{src}.b` AS SELECT x FROM `{src}.a`")
    near.sql("CREATE VIEW `{src}.c` AS SELECT x FROM `{src}.b`")
    # BigQuery checks a view only when it is saved, so making a cycle takes an extra step.
    elsewhere = near.dataset("old-p", "elsewhere", "US")
    near.sql(f"CREATE VIEW `{elsewhere}.b` AS SELECT 1 AS x")
    near.sql(f"CREATE OR REPLACE VIEW `{{src}}.a` AS SELECT x FROM `{elsewhere}.b`")

    result = near.try_sync(refs=[f"{elsewhere}={near.dst}"])

    path = "new-p.sales_eu.a -> new-p.sales_eu.b -> new-p.sales_eu.a"
    assert path in outcome(result, "a").reason
    assert outcome(result, "c").state is State.BLOCKED
    assert (result.ok, near.names("{dst}")) == (False, ["orders"])


def test_a_failed_view_blocks_its_dependants_and_nothing_else(near):
    near.table("{src}.doomed", "id:INT64")
    near.sql("CREATE VIEW `{src}.broken` AS SELECT id FROM `{src}.doomed`")
    near.sql("CREATE VIEW `{src}.above` AS SELECT id FROM `{src}.broken`")
    near.sql("CREATE VIEW `{src}.fine` AS SELECT id FROM `{src}.orders`")
    near.sql("DROP TABLE `{src}.doomed`")

    result = near.try_sync()

    broken, above = outcome(result, "broken"), outcome(result, "above")
    assert (broken.state, above.state, result.ok) == (State.FAILED, State.BLOCKED, False)
    assert "doomed" in broken.reason
    assert "broken" in above.reason
    assert near.names("{dst}") == ["fine", "orders"]


SUMS = "CREATE MATERIALIZED VIEW `{src}.sums` AS SELECT id, SUM(total) AS t FROM `{src}.orders` "


def test_a_materialized_view_is_rebuilt_only_when_its_query_changes(site):
    site.sql(SUMS + "GROUP BY id")
    site.assert_synced()
    created = site.get("{dst}.sums").created
    site.patch("{src}.sums", materializedView={"enableRefresh": False}, description="Sums")

    assert outcome(site.assert_synced(), "sums").state is State.UPDATED
    assert (site.get("{dst}.sums").created, site.get("{dst}.sums").mview_enable_refresh) == (
        created,
        False,
    )

    site.sql("DROP MATERIALIZED VIEW `{src}.sums`")
    site.sql(SUMS + "WHERE id > 1 GROUP BY id")

    assert outcome(site.assert_synced(), "sums").state is State.REPLACED
    assert site.sql("SELECT * FROM `{dst}.sums`") == [{"id": 2, "t": 30}]


@pytest.mark.parametrize("in_one_run", [True, False])
def test_a_materialized_view_is_recreated_after_its_base_table(near, in_one_run):
    near.sql(SUMS + "GROUP BY id")
    near.sync()
    near.sql("DROP TABLE `{src}.orders`")
    near.table("{src}.orders", "id:STRING,total:INT64", [{"id": "a", "total": 5}])
    if not in_one_run:
        near.sync(copy_types=["TABLE"])

    assert outcome(near.assert_synced(), "sums").state is State.REPLACED
    assert near.sql("SELECT * FROM `{dst}.sums`") == [{"id": "a", "t": 5}]


def test_an_object_that_changed_kind_is_replaced(site):
    site.table("{src}.x", "id:INT64", [{"id": 9}])
    site.sql("CREATE VIEW `{src}.y` AS SELECT id FROM `{src}.orders`")
    site.sync()
    site.sql("DROP TABLE `{src}.x`")
    site.sql("DROP VIEW `{src}.y`")
    site.sql("CREATE VIEW `{src}.x` AS SELECT id FROM `{src}.orders`")
    site.table("{src}.y", "id:INT64", [{"id": 9}])

    assert site.assert_synced().count(State.REPLACED) == 2
    assert (site.get("{dst}.x").table_type, site.get("{dst}.y").table_type) == ("VIEW", "TABLE")


def test_a_table_stays_when_the_view_that_replaces_it_cannot_be_made(near):
    near.table("{src}.hidden", "id:INT64")
    near.sql("CREATE VIEW `{src}.x` AS SELECT id FROM `{src}.hidden`")
    near.table("{dst}.x", "id:INT64", [{"id": 9}])

    result = near.try_sync(
        table_or_views_to_exclude=["hidden"], allow_mass_delete=True, allow_overwrite=True
    )

    assert outcome(result, "x").state is State.FAILED
    assert near.sql("SELECT id FROM `{dst}.x`") == [{"id": 9}]
    assert near.names("{dst}") == ["orders", "x"]


def test_a_kind_left_out_of_copy_types_is_not_replaced(near):
    near.sql("CREATE VIEW `{src}.x` AS SELECT 1 AS id")
    near.table("{dst}.x", "id:INT64", [{"id": 9}])

    assert outcome(near.try_sync(copy_types=["VIEW"]), "x").code == "name-taken"
    assert near.get("{dst}.x").num_rows == 1


def test_a_copied_procedure_writes_to_the_destination_alone(near):
    create_routine(near, "{src}.purge", "BEGIN DELETE FROM `{src}.orders` WHERE TRUE; END")
    near.sync()

    near.sql("CALL `{dst}.purge`()")

    assert (near.get("{src}.orders").num_rows, near.get("{dst}.orders").num_rows) == (2, 0)


@pytest.mark.parametrize(
    "body",
    [
        "BEGIN\nEXECUTE IMMEDIATE CONCAT('DELETE FROM {src}.', 'orders', ' WHERE TRUE'); END",
        "BEGIN\nSET @@dataset_project_id = 'old-p'; SET @@dataset_id = 'sales'; SELECT 1; END",
    ],
    ids=["dynamic sql", "default dataset"],
)
def test_a_procedure_that_reaches_the_source_through_a_string_needs_allowing(near, sandbox, body):
    create_routine(near, "{src}.purge", body, strictMode=False)

    refused = outcome(near.try_sync(), "purge")

    assert (refused.code, routines(near, "{dst}")) == ("unsafe-routine", [])
    assert "line 2" in refused.reason
    assert outcome(near.sync(allow_unsafe_routines=True), "purge").warnings
    assert routines(near, "{dst}") == ["purge"]


def test_a_procedure_that_writes_to_the_old_project_is_refused_until_mapped(near, sandbox):
    for project in ("old-p", "new-p"):
        near.table(near.dataset(project, "logs", "US") + ".runs", "id:INT64")
    create_routine(near, "{src}.log", "INSERT logs.runs (id) VALUES (1);")

    assert "--ref old-p.logs=new-p.logs" in outcome(near.try_sync(), "log").reason

    near.sync(refs=["old-p.logs=new-p.logs"])
    near.sql("CALL `{dst}.log`()")
    assert [sandbox.row_count(f"{p}.logs.runs") for p in ("old-p", "new-p")] == [0, 1]


UNSAFE = [
    "DELETE FROM prod.t WHERE TRUE",
    "TRUNCATE TABLE `other-p.prod.t`",
    "DROP SCHEMA prod CASCADE",
    "CALL prod.purge()",
    "EXECUTE IMMEDIATE 'DELETE FROM prod.t WHERE TRUE'",
    "EXECUTE IMMEDIATE FORMAT('DELETE FROM %s WHERE TRUE', 'x')",
    "EXECUTE IMMEDIATE 'SELECT 1' || '; DROP TABLE prod.t'",
    "DECLARE q STRING; IF TRUE THEN EXECUTE IMMEDIATE q; END IF",
    "SET @@dataset_id = 'prod'; DELETE FROM t WHERE TRUE",
    "EXPORT DATA OPTIONS (uri = 'gs://prod/*', format = 'CSV', overwrite = TRUE) AS SELECT 1",
    "CALL BQ.REFRESH_MATERIALIZED_VIEW('prod.sums')",
]
SAFE = [
    "CREATE TEMP TABLE x AS SELECT * FROM prod.t; INSERT sales.orders (id) SELECT id FROM x",
    "EXECUTE IMMEDIATE FORMAT('SELECT COUNT(*) FROM %s', 'x')",
    "EXECUTE IMMEDIATE 'CREATE TEMP TABLE x AS SELECT ? AS n' USING 1",
]


def test_a_procedure_may_write_only_to_the_destinations_within_one_project_too(near):
    near.table(near.dataset("old-p", "prod", "US") + ".t", "id:INT64", [{"id": 1}])
    copy = near.dataset("old-p", "copy", "US")
    near.options["pairs"] = [f"{near.src}={copy}"]
    for name, bodies in (("unsafe", UNSAFE), ("safe", SAFE)):
        for number, body in enumerate(bodies):
            create_routine(near, f"{{src}}.{name}{number}", f"BEGIN {body}; END", strictMode=False)
    spark = {"connection": "projects/old-p/locations/us/connections/c", "mainFileUri": "gs://a/b"}
    create_routine(near, "{src}.spark", "", language="PYTHON", sparkOptions=spark)

    result = near.try_sync()

    assert routines(near, copy) == [f"safe{number}" for number in range(len(SAFE))]
    assert {o.code for o in result.outcomes if o.state.is_fault} == {"unsafe-routine"}
    near.try_sync(refs=["old-p.prod=old-p.prod"])
    assert "unsafe0" in routines(near, copy)


TABLES = "SELECT table_name FROM `{src}`.INFORMATION_SCHEMA.TABLES WHERE "


@pytest.mark.parametrize(
    ("condition", "refused"),
    [
        ("table_schema = 'sales'", True),
        ("'SALES' = UPPER(table_schema)", True),
        ("table_schema IN ('hr', 'sales')", True),
        ("table_schema LIKE '%les'", True),
        ("table_catalog = 'old-p'", True),
        ("table_schema LIKE 'sales%'", False),
        ("table_name IN ('orders', 'sales')", False),
    ],
)
def test_a_view_of_metadata_that_spells_out_an_old_name_is_refused(near, condition, refused):
    create(near, "{src}.v", view={"query": near.name(TABLES + condition), "useLegacySql": False})

    found = outcome(near.try_sync(), "v")

    if refused:
        assert (found.code, near.names("{dst}")) == ("old-name", ["orders"])
        assert near.verify().verdict != "equal"
    else:
        assert {"table_name": "orders"} in near.sql("SELECT * FROM `{dst}.v`")


def test_a_view_of_metadata_may_name_a_dataset_that_keeps_its_name(near):
    copy = near.dataset("new-p", "sales", "US")
    near.sql(f"CREATE VIEW `{{src}}.v` AS {TABLES} table_schema = 'sales'")

    near.sync(pairs=[f"{near.src}={copy}"])

    assert {"table_name": "orders"} in near.sql(f"SELECT * FROM `{copy}.v`")


def test_a_call_that_looks_built_in_and_so_keeps_its_old_name_is_refused(near):
    source, copy = (near.dataset("old-p", name, "US") for name in ("ml", "ml_copy"))
    near.sql(f"CREATE FUNCTION `{source}.score`() AS (1)")
    create_routine(near, f"{source}.report", "SELECT ml.score();", strictMode=False)

    result = near.try_sync(pairs=[f"{source}={copy}"])

    assert (outcome(result, "report").code, routines(near, copy)) == ("old-name", ["score"])


def test_other_strings_that_name_the_source_only_warn(near):
    create_routine(near, "{src}.hello", "SELECT 'see {src}.orders';")

    assert "line 1" in outcome(near.sync(), "hello").warnings[0]


def test_a_dataset_in_another_location_needs_a_ref(far):
    source = far.dataset(far.source_project, "lookups", "US")
    destination = far.dataset(far.destination_project, "lookups_eu", "EU")
    far.table(f"{source}.codes", "id:INT64", [{"id": 1}])
    far.table(f"{destination}.codes", "id:INT64", [{"id": 2}])
    far.sql(f"CREATE VIEW `{{src}}.v` AS SELECT id FROM `{source}.codes`")

    assert f"--ref {source}=" in outcome(far.plan(), "v").reason

    far.assert_synced(refs=[f"{source}={destination}"])
    assert far.sql("SELECT id FROM `{dst}.v`") == [{"id": 2}]


def test_what_is_not_carried_is_named_with_the_reason(site, sandbox):
    files = {"sourceUris": ["gs://lake/*.csv"], "sourceFormat": "CSV", "csvOptions": {"quote": ""}}
    site.table("{src}.lake", "id:INT64", externalDataConfiguration=files)
    sandbox.create_model("old-p.sales.churn")
    snapshot = bigquery.CopyJobConfig(operation_type="SNAPSHOT")
    site.bq.copy_table("old-p.sales.orders", "old-p.sales.before", job_config=snapshot)
    sandbox.finish_jobs()
    remote = {"connection": "projects/old-p/locations/us/connections/c", "endpoint": "https://f"}
    options = {"language": None, "returnType": INT, "remoteFunctionOptions": remote}
    create_routine(site, "{src}.remote", "", "SCALAR_FUNCTION", **options)

    result = site.sync()

    skipped = {o.subject.name.name: o.reason for o in result.outcomes if o.state is State.SKIPPED}
    assert set(skipped) == {"before", "churn", *(("lake", "remote") if site.crosses else ())}
    assert all(skipped.values())
    if not site.crosses:
        assert sandbox.table("new-p.sales_eu.lake")["externalDataConfiguration"] == files
        assert routine(site, "{dst}.remote")["remoteFunctionOptions"] == remote
    site.assert_converged()


def test_names_match_in_any_case_where_the_destination_says_so(near):
    destination = near.dataset(near.destination_project, "relaxed", "US", isCaseInsensitive=True)
    near.table(f"{destination}.ORDERS", "id:INT64,total:INT64", ORDERS[:1])
    near.sql("CREATE VIEW `{src}.v` AS SELECT id FROM `{src}.orders`")

    near.sync(pairs=[f"{near.src}={destination}"], allow_overwrite=True)

    assert near.names(destination) == ["ORDERS", "v"]
    assert len(near.sql(f"SELECT id FROM `{destination}.v`")) == 2


def test_two_tables_that_would_share_a_name_are_refused(near):
    destination = near.dataset(near.destination_project, "relaxed", "US", isCaseInsensitive=True)
    near.table("{src}.Orders", "id:INT64", [{"id": 3}])

    result = near.try_sync(pairs=[f"{near.src}={destination}"])

    assert {outcome(result, name).code for name in ("orders", "Orders")} == {"name-taken"}
    assert near.names(destination) == []
