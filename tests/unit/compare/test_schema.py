import pytest

from bqsync.compare import diff, schema
from bqsync.model.objects import Kind
from bqsync.read.resources import for_insert, normal_table
from tests.support.edge_values import field, record

A, B = field("a", "INT64"), field("b", "INT64")


def dates(element):
    return field("a", "RANGE", rangeElementType={"type": element})


@pytest.mark.parametrize(
    ("current", "desired", "reasons"),
    [
        ([A], [A, B], []),
        ([A | {"mode": "REQUIRED"}], [A], []),
        ([], [A | {"mode": "REQUIRED"}], []),
        ([A], [A, B | {"mode": "REQUIRED"}], ["r.b is new and required"]),
        ([A, B], [A], ["r.b is gone"]),
        ([A], [A | {"name": "A"}], ["r.A changes name from a to A"]),
        ([A], [A | {"mode": "REPEATED"}], ["r.a changes mode from NULLABLE to REPEATED"]),
        ([field("a", maxLength=9)], [field("a")], ["r.a changes maxLength from 9 to none"]),
        (
            [dates("DATE")],
            [dates("DATETIME")],
            ["r.a changes rangeElementType from DATE to DATETIME"],
        ),
    ],
)
def test_what_takes_a_rebuild(current, desired, reasons):
    old, new = ([field("r", "RECORD") | {"fields": fields}] for fields in (current, desired))

    found = schema.unpatchable(destination=old, desired=new)

    assert list(found) == [f"column {reason}" for reason in reasons]


def test_columns_are_put_in_the_current_order_at_every_depth():
    current, desired = [record("r", B), A], [B, A, record("r", A, B)]

    assert schema.in_order_of(destination=current, desired=desired) == [record("r", B, A), A, B]


def test_spellings_that_mean_the_same_need_no_patch():
    key = "projects/p/locations/us/keyRings/r/cryptoKeys/k"
    plain = {
        "schema": {"fields": [{"name": "a", "type": "INT64"}]},
        "encryptionConfiguration": {"kmsKeyName": key},
        "timePartitioning": {},
    }
    column = {"name": "a", "type": "INTEGER", "mode": "NULLABLE", "policyTags": {"names": []}}
    answered = {
        "schema": {"fields": [column | {"description": ""}]},
        "encryptionConfiguration": {"kmsKeyName": f"{key}/cryptoKeyVersions/3"},
        "timePartitioning": {"type": "DAY", "requirePartitionFilter": False},
        "requirePartitionFilter": False,
        "defaultCollation": "",
        "defaultRoundingMode": "ROUNDING_MODE_UNSPECIFIED",
        "numRows": "7",
    }

    assert diff.table_patch(Kind.TABLE, destination=answered, desired=normal_table(plain)) == {}
    assert normal_table(answered) == normal_table(plain)


def test_a_materialized_views_schema_is_never_patched():
    view = {"materializedView": {"query": "SELECT a FROM t"}, "schema": {"fields": [A]}}
    described = normal_table(view | {"schema": {"fields": [A | {"description": "new"}]}})

    assert diff.table_patch(Kind.MATERIALIZED_VIEW, destination=view, desired=described) == {}


@pytest.mark.parametrize(
    ("explicit", "reasons"), [(True, ["its column names changed"]), (False, [])]
)
def test_a_views_column_names_count_only_if_they_were_given(explicit, reasons):
    view = {"view": {"query": "SELECT 1 AS a", "useExplicitColumnNames": explicit}}
    held, wanted = (normal_table(view | {"schema": {"fields": [column]}}) for column in (A, B))

    assert list(diff.replacement_reasons(Kind.VIEW, destination=held, desired=wanted)) == reasons


@pytest.mark.parametrize(
    ("file_format", "sent"), [("CSV", {"schema": {"fields": [A]}}), ("AVRO", {})]
)
def test_hive_keys_are_left_for_bigquery_to_add(file_format, sent):
    def external(**hive):
        return {"sourceFormat": file_format, "hivePartitioningOptions": {"mode": "AUTO", **hive}}

    columns = {"schema": {"fields": [A, B]}}
    desired = columns | {"externalDataConfiguration": external(fields=["b"])}
    created = columns | {"externalDataConfiguration": external(fields=["b"]) | sent}

    assert for_insert(Kind.EXTERNAL, desired) == {"externalDataConfiguration": external() | sent}
    assert not list(diff.replacement_reasons(Kind.EXTERNAL, destination=created, desired=desired))
