import pytest

from bqsync.errors import ServiceError
from bqsync.gcp.catalog import Catalog
from bqsync.model.names import ObjectName
from bqsync.model.objects import RowPolicy


class KeepsGrantees:
    """An API that takes an update, and leaves the policy's members as they were."""

    def call(self, *_, **__):
        return {"bindings": [{"members": ["user:ann@example.com", "user:bob@example.com"]}]}


def test_a_reader_whom_an_update_did_not_revoke_is_a_failure():
    policy = RowPolicy("eu", "TRUE", ("user:ann@example.com",))

    with pytest.raises(ServiceError, match=r"kept user:bob@example\.com on the row policy eu"):
        Catalog(KeepsGrantees()).put_row_policy(ObjectName.parse("p.d.t"), policy, exists=True)
