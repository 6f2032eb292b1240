"""In a large dataset, one query replaces a call for each table's row policies, and hides none."""

import pytest

from bqsync.read import row_policies
from bqsync.sandbox import Fault
from tests.support.site import outcome

PERMISSION = "bigquery.rowAccessPolicies.list"


@pytest.fixture
def shop(near, sandbox, monkeypatch):
    monkeypatch.setattr(row_policies, "MANY_TABLES", 3)
    for name in ("a", "b", "guarded"):
        sandbox.create_table(f"{near.src}.{name}", "id:INT64")
    sandbox.query(
        f"CREATE ROW ACCESS POLICY everyone ON `{near.src}.guarded` "
        "GRANT TO ('allAuthenticatedUsers') FILTER USING (TRUE)"
    )
    return near


def asked_about(sandbox):
    listed = (call.resource for call in sandbox.calls if call.method == "rowAccessPolicies.list")
    return {name.rpartition(".")[2] for name in listed}


def test_only_a_table_with_a_policy_is_asked_about(shop, sandbox):
    for _ in range(2):
        shop.sync()
        assert asked_about(sandbox) == {"guarded"}
    assert len(sandbox.row_policies(f"{shop.dst}.guarded")) == 1


def test_a_caller_who_may_not_list_them_fails_only_the_table_that_has_one(shop, sandbox):
    sandbox.deny(PERMISSION, shop.src)
    plan = shop.plan()
    assert [o.subject.name.name for o in plan.outcomes if o.state.is_fault] == ["guarded"]


def test_a_policy_that_the_query_hides_is_found_by_the_dry_run(shop, sandbox):
    sandbox.deny(PERMISSION, f"{shop.src}.guarded")
    assert "cannot be listed" in outcome(shop.plan(), "guarded").reason


def test_without_the_view_each_table_is_asked_about(shop, sandbox):
    sandbox.inject(Fault("error", method="jobs.query", reason="notFound", times=1))
    shop.sync()
    assert asked_about(sandbox) == {"a", "b", "guarded"}
    assert len(sandbox.row_policies(f"{shop.dst}.guarded")) == 1
