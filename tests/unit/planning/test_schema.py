import pytest

from bqsync.model.objects import Kind
from bqsync.planning import diff, schema
from bqsync.planning.resources import normal_table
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
    found = schema.unpatchable(current=current, desired=desired, parent="r.")

    assert list(found) == [f"column {reason}" for reason in reasons]


def test_columns_are_put_in_the_current_order_at_every_depth():
    current, desired = [record("r", B), A], [B, A, record("r", A, B)]

    assert schema.in_order_of(current=current, desired=desired) == [record("r", B, A), A, B]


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

    assert diff.table_patch(Kind.TABLE, current=answered, desired=normal_table(plain)) == {}
    assert normal_table(answered) == normal_table(plain)
