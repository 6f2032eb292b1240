import pytest
from google.api_core.exceptions import BadRequest, Forbidden, NotFound, PreconditionFailed
from google.cloud import bigquery

from tests.sandbox.clients import (
    BY_DAY,
    EU_KEY,
    US_KEY,
    US_TAG,
    add_row_policy,
    days,
    finished,
    rest,
)

ID = {"name": "id", "type": "INTEGER", "mode": "REQUIRED"}
NAME = {"name": "name", "type": "STRING", "mode": "NULLABLE"}


def patch(sandbox, body, table="t"):
    return rest(sandbox, "PATCH", f"datasets/us/tables/{table}", body)


def insert(sandbox, dataset="us", **body):
    reference = {"projectId": "p", "datasetId": dataset, "tableId": "new"}
    return rest(
        sandbox, "POST", f"datasets/{dataset}/tables", {"tableReference": reference, **body}
    )


def test_a_table_is_stored_whole_and_listed_in_part(sandbox):
    insert(sandbox, schema={"fields": [ID]}, labels={"a": "b"}, description="d", future={"x": 1})

    assert rest(sandbox, "GET", "datasets/us/tables/new").json()["future"] == {"x": 1}
    (listed,) = rest(sandbox, "GET", "datasets/us/tables").json()["tables"]
    assert set(listed) == {"kind", "id", "tableReference", "type", "labels", "creationTime"}
    assert rest(sandbox, "GET", "datasets/us/tables/NEW").status_code == 404


def test_a_patch_can_relax_and_append(sandbox):
    sandbox.create_table("p.us.t", [ID], [{"id": 1}], description="old")

    patch(sandbox, {"schema": {"fields": [ID | {"mode": "NULLABLE"}, NAME]}, "description": None})

    assert sandbox.rows("p.us.t") == [{"id": 1, "name": None}]
    assert "description" not in sandbox.table("p.us.t")


@pytest.mark.parametrize(
    "change",
    [
        {"schema": {"fields": [ID]}},
        {"schema": {"fields": [NAME, ID]}},
        {"schema": {"fields": [ID | {"type": "FLOAT"}, NAME]}},
        {"schema": {"fields": [ID, NAME | {"mode": "REQUIRED"}]}},
        {"schema": {"fields": [ID, NAME | {"collation": "und:ci"}]}},
        {"schema": {"fields": [ID, NAME, ID | {"name": "more"}]}},
        {"schema": {"fields": [ID, NAME, NAME | {"name": "more", "defaultValueExpression": "''"}]}},
        {
            "schema": {
                "fields": [ID, NAME | {"policyTags": {"names": [US_TAG.replace("/us/", "/eu/")]}}]
            }
        },
        {"timePartitioning": {"type": "DAY"}},
        {"encryptionConfiguration": {"kmsKeyName": US_KEY}},
        {"view": {"query": "SELECT 1"}},
        {"tableConstraints": {"primaryKey": {"columns": ["missing"]}}},
    ],
)
def test_a_refused_patch_changes_nothing(sandbox, change):
    sandbox.create_table("p.us.t", [ID, NAME], [{"id": 1}])
    before = sandbox.table("p.us.t")

    assert patch(sandbox, change).status_code == 400
    assert sandbox.table("p.us.t") == before


def test_only_an_empty_list_clears_a_policy_tag(sandbox):
    tagged = NAME | {"policyTags": {"names": [US_TAG]}}
    sandbox.create_table("p.us.t", [tagged])

    assert patch(sandbox, {"schema": {"fields": [NAME]}}).json()["schema"]["fields"] == [tagged]
    cleared = patch(sandbox, {"schema": {"fields": [NAME | {"policyTags": {"names": []}}]}})
    assert cleared.json()["schema"]["fields"] == [NAME]


def test_a_write_job_makes_an_etag_stale(sandbox, bq):
    sandbox.create_table("p.us.t", [ID])
    table = bq.get_table("p.us.t")
    finished(bq.load_table_from_json([{"id": 1}], table))

    with pytest.raises(PreconditionFailed):
        bq.update_table(table, ["description"])


def test_keys_are_inherited_checked_and_returned_with_a_version(sandbox, bq):
    sandbox.add_key(EU_KEY)
    sandbox.add_key(EU_KEY + "2", granted=False)
    sandbox.create_dataset("p.safe", "EU", defaultEncryptionConfiguration={"kmsKeyName": EU_KEY})

    returned = bq.create_table("p.safe.t").encryption_configuration.kms_key_name
    assert returned == f"{EU_KEY}/cryptoKeyVersions/1"
    for key, status in [(returned, 400), (US_KEY, 400), (EU_KEY + "2", 403), (EU_KEY + "3", 404)]:
        reply = insert(sandbox, "eu", encryptionConfiguration={"kmsKeyName": key})
        assert (reply.status_code, key in reply.text) == (status, True)


def test_a_decorator_deletes_one_partition_but_no_special_one(sandbox, bq):
    sandbox.create_table("p.us.t", "id:INT64,day:DATE", [*days(1, 2), {"id": 0}], **BY_DAY)

    bq.delete_table("p.us.t$20240601")

    assert sandbox.partitions("p.us.t") == {"20240602": 1, "__NULL__": 1}
    with pytest.raises(BadRequest):
        bq.delete_table("p.us.t$__NULL__")


def test_views_are_analysed_and_take_a_schema_only_by_patch(sandbox):
    view = {"query": "SELECT 'a' AS name", "useLegacySql": False}

    assert insert(sandbox, view=view, schema={"fields": [NAME]}).status_code == 400
    assert insert(sandbox, view=view | {"query": "SELECT * FROM p.us.missing"}).status_code == 404
    assert insert(sandbox, view=view).json()["schema"]["fields"] == [NAME]
    described = {"fields": [NAME | {"description": "who"}]}
    assert patch(sandbox, {"schema": described}, "new").json()["schema"] == described
    changed = patch(sandbox, {"view": view | {"query": "SELECT 1 AS n"}}, "new")
    assert [field["name"] for field in changed.json()["schema"]["fields"]] == ["n"]


def test_a_view_is_legacy_unless_it_says_otherwise(sandbox):
    sandbox.create_table("p.us.t", [ID])

    assert insert(sandbox, view={"query": "SELECT id FROM [p:us.t]"}).json()["view"]["useLegacySql"]


def test_a_materialized_view_keeps_its_query(sandbox):
    sandbox.create_table("p.us.t", [ID])
    insert(sandbox, materializedView={"query": "SELECT id FROM p.us.t"})

    assert patch(sandbox, {"materializedView": {"enableRefresh": False}}, "new").ok
    assert not patch(sandbox, {"materializedView": {"query": "SELECT 1 id FROM p.us.t"}}, "new").ok


def test_routines_are_listed_without_bodies_and_replaced_whole(bq):
    routine = bigquery.Routine("p.us.f", type_="SCALAR_FUNCTION", body="1", description="one")
    routine = bq.create_routine(routine)

    assert [listed.body for listed in bq.list_routines("p.us")] == [None]
    assert bq.update_routine(routine, ["type_", "body"]).description is None


def test_models_are_listed_copied_and_deleted(sandbox, bq):
    sandbox.create_model("p.us.m")

    finished(bq.copy_table("p.us.m", "p.us.m2"))
    bq.delete_model("p.us.m")

    assert [model.model_id for model in bq.list_models("p.us")] == ["m2"]
    with pytest.raises(NotFound):
        bq.get_model("p.us.m")


def test_table_iam_is_stored_and_denials_are_reported(sandbox, bq):
    sandbox.create_table("p.us.t", [ID])
    policy = bq.get_iam_policy("p.us.t")
    policy.bindings = [{"role": "roles/bigquery.dataViewer", "members": {"user:ann@example.com"}}]
    bq.set_iam_policy("p.us.t", policy)
    sandbox.deny("bigquery.tables.getData", "p.us")

    assert bq.get_iam_policy("p.us.t").bindings == policy.bindings
    held = bq.test_iam_permissions("p.us.t", ["bigquery.tables.get", "bigquery.tables.getData"])
    assert held == {"permissions": ["bigquery.tables.get"]}
    with pytest.raises(Forbidden, match=r"bigquery\.tables\.getData"):
        list(bq.list_rows("p.us.t"))
    with pytest.raises(Forbidden, match=r"bigquery\.tables\.getData"):
        bq.query_and_wait("SELECT id FROM p.us.t")


def test_row_policies_hide_their_grantees_and_filter_reads(sandbox, bq):
    sandbox.create_table("p.us.t", [ID], [{"id": 1}, {"id": 2}])
    add_row_policy(sandbox, "us", "t", "small", "id < 2")
    path = "datasets/us/tables/t/rowAccessPolicies"

    (listed,) = rest(sandbox, "GET", path).json()["rowAccessPolicies"]
    (binding,) = rest(sandbox, "POST", f"{path}/small:getIamPolicy", {}).json()["bindings"]
    assert "grantees" not in listed
    assert binding["members"] == [sandbox.caller]
    assert [row.id for row in bq.list_rows("p.us.t")] == [1]
    assert rest(sandbox, "DELETE", f"{path}/small").status_code == 400
    assert rest(sandbox, "POST", f"{path}:batchDelete", {"policyIds": ["small"], "force": True}).ok
    assert sandbox.row_policies("p.us.t") == []


def test_streamed_rows_are_queried_but_not_counted_or_copied_until_flushed(sandbox, bq):
    sandbox.create_table("p.us.t", [ID], [{"id": 1}])
    errors = bq.insert_rows_json("p.us.t", [{"id": 2}, {"id": "x"}])
    assert [error["errors"][0]["reason"] for error in errors] == ["stopped", "invalid"]
    assert bq.insert_rows_json("p.us.t", [{"id": 2}]) == []

    table = bq.get_table("p.us.t")
    finished(bq.copy_table("p.us.t", "p.us.copy"))
    assert (table.num_rows, table.streaming_buffer.estimated_rows) == (1, 1)
    assert sandbox.row_count("p.us.copy") == 1
    assert len(list(bq.query_and_wait("SELECT id FROM p.us.t"))) == 2
    sandbox.flush_streaming_buffer()
    assert (sandbox.row_count("p.us.t"), bq.get_table("p.us.t").streaming_buffer) == (2, None)
