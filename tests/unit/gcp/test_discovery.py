"""The check that the `sandbox` fixture makes of every request finds each kind of fault."""

import pytest

from tests.support.discovery import faults

TABLES = "/bigquery/v2/projects/p/datasets/d/tables"


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (("PUT", TABLES), "no method is PUT"),
        (("GET", f"{TABLES}/t/partitions"), "no method is GET"),
        (("GET", TABLES, "pageSize=5"), "no parameter pageSize"),
        (("GET", TABLES, "maxResults=many"), "maxResults cannot be 'many'"),
        (("GET", f"{TABLES}/t", "view=basic"), "view cannot be 'basic'"),
        (("POST", TABLES, "", {"view": {"sql": ""}}), "no field body.view.sql"),
        (("POST", TABLES, "", {"labels": {"a": 1}}), "body.labels.a must be of type string"),
        (("POST", TABLES, "", {"expirationTime": "1.5"}), "expirationTime cannot be '1.5'"),
        (("POST", TABLES, "", {"schema": {"fields": [{"roundingMode": "UP"}]}}), "cannot be 'UP'"),
        (("GET", "/storage/v1/b/b/iam/testPermissions"), "permissions is required"),
        (("POST", "/v2/entries:list", "", {"pageSize": "5"}), "must be of type integer"),
    ],
)
def test_a_request_that_google_does_not_define_is_named(sent, expected):
    (found,) = faults(*sent)

    assert expected in found
