"""A restore leaves no table more open than it was just before."""

from contextlib import suppress

import pytest

import bqsync
from bqsync.sandbox import Fault
from tests.support.backups import Backups
from tests.support.exposure import ExposureWatch
from tests.support.protection import access, policies, put_policy, set_tag
from tests.support.site import outcome
from tests.support.tables import (
    DAYS,
    daily_rows,
    encrypted,
    kms_key,
    patch_dataset,
    recreate,
    tag,
    tags_of,
)

ANN = "user:ann@example.com"
VIEWER = {"role": "roles/bigquery.dataViewer", "members": {ANN}}


@pytest.fixture
def backups(near):
    near.table("{src}.t", DAYS, daily_rows())
    near.sync()
    return Backups(near)


def set_iam(site, name, *bindings):
    policy = site.bq.get_iam_policy(site.name(name))
    policy.bindings = list(bindings)
    site.bq.set_iam_policy(site.name(name), policy)


def iam(site, name):
    return site.bq.get_iam_policy(site.name(name)).bindings


@pytest.mark.parametrize("beside", [False, True])
def test_a_later_tag_key_and_row_policy_stay(backups, near, sandbox, beside):
    recreate(near, "{src}.t", DAYS, daily_rows(6), **encrypted(kms_key("us")))
    set_tag(near, "{src}.t", "id", tag("us"))
    put_policy(near, "{src}.t", "all_rows", "TRUE", sandbox.caller)
    near.sync()
    home = near.dataset("new-p", "before", "US") if beside else near.dst
    watch = ExposureWatch(sandbox, home, keys={kms_key("us")}, tags=[tag("us")], row_policy=True)
    options = {"to": home} if beside else {}

    restored = outcome(backups.restore(**options), "t")

    assert (near.rows(f"{home}.t").total(), watch.exposures) == (4, [])
    assert f"{home}.t" in watch.checked and len(restored.warnings) == 3
    assert backups.restore(**options).plan.steps == ()
    near.assert_synced()


def test_a_tag_that_stayed_is_still_removed_when_the_source_loses_it(backups, near):
    set_tag(near, "{src}.t", "id", tag("us"))
    near.load("{src}.t", daily_rows())
    near.sync()
    backups.restore()
    assert tags_of(near, "{dst}.t") == {"id": tag("us")}

    set_tag(near, "{src}.t", "id", None)
    near.assert_synced()

    assert tags_of(near, "{dst}.t") == {}


def test_a_tagged_column_that_may_have_been_renamed_is_not_restored_bare(backups, near):
    recreate(near, "{src}.t", "ssn:INT64,day:DATE", [{"ssn": n} for n in range(4)])
    set_tag(near, "{src}.t", "ssn", tag("us"))
    near.sync()

    assert outcome(backups.try_restore(), "t").code == "unmasked"

    assert tags_of(near, "{dst}.t") == {"ssn": tag("us")}
    backups.restore(allow_unmasked=True)
    assert [column.name for column in near.get("{dst}.t").schema] == ["id", "day"]


def test_a_row_policy_that_was_dropped_or_narrowed_does_not_come_back(backups, near, sandbox):
    put_policy(near, "{src}.t", "all_rows", "TRUE", sandbox.caller)
    put_policy(near, "{src}.t", "dropped", "id = 1", ANN)
    put_policy(near, "{src}.t", "narrowed", "id > 0", ANN)
    near.sync()
    near.sql("DROP ROW ACCESS POLICY dropped ON `{src}.t`")
    put_policy(near, "{src}.t", "narrowed", "id > 3", ANN)
    near.load("{src}.t", daily_rows())
    near.sync()

    backups.restore()

    predicates = {policy["filterPredicate"] for policy in sandbox.row_policies(f"{near.dst}.t")}
    assert (predicates, near.rows("{dst}.t").total()) == ({"TRUE", "id > 3"}, 4)


def test_a_table_stays_as_it_is_if_its_row_policy_does_not_fit_its_backup(backups, near, sandbox):
    recreate(near, "{src}.t", "team:INT64", [{"team": n} for n in range(6)])
    put_policy(near, "{src}.t", "all_rows", "TRUE", sandbox.caller)
    put_policy(near, "{src}.t", "ann", "team = 1", ANN)
    near.sync()

    assert not backups.try_restore().ok

    assert policies(near, "{dst}.t") == ["all_rows", "ann"]
    near.assert_same_rows()


@pytest.mark.parametrize(
    "rule", [{"where": "id > 1"}, {"mask": {"id": "null"}, "keep": ["*"]}], ids=["filter", "mask"]
)
@pytest.mark.parametrize("beside", [False, True])
def test_a_later_rule_is_undone_only_if_that_is_allowed(backups, near, rule, beside):
    near.sync(rules=[{"tables": "t"} | rule])
    home = near.dataset("new-p", "before", "US") if beside else near.dst
    options = {"to": home} if beside else {}

    assert outcome(backups.try_restore(**options), "t").code == "unmasked"

    backups.restore(allow_unmasked=True, **options)
    assert near.rows(f"{home}.t") == near.rows("{src}.t")


def test_a_rebuilt_table_does_not_regain_a_revoked_grant(backups, near):
    set_iam(near, "{src}.t", VIEWER)
    near.sync(table_access=True)
    recreate(near, "{src}.t", "id:STRING", [{"id": str(n)} for n in range(4)])
    set_iam(near, "{dst}.t", VIEWER)
    run = near.sync().run
    near.sync(table_access=True)

    for _ in range(2):
        (warning,) = outcome(backups.restore(run), "t").warnings
        assert "was revoked" in warning and iam(near, "{dst}.t") == []


def test_a_dropped_table_regains_its_grants_after_a_kill_but_only_once(backups, near, sandbox):
    set_iam(near, "{dst}.t", VIEWER)
    near.bq.delete_table(near.name("{src}.t"))
    near.sync(allow_mass_delete=True)
    sandbox.inject(Fault("kill", "tables.setIamPolicy"))
    with suppress(bqsync.BqsyncError):
        backups.try_restore()
    sandbox.clear_faults()
    assert iam(near, "{dst}.t") == []

    backups.restore()
    assert iam(near, "{dst}.t") == [VIEWER]

    set_iam(near, "{dst}.t")
    backups.restore()
    assert iam(near, "{dst}.t") == []


def test_a_view_does_not_regain_a_revoked_authorization(backups, near):
    near.sql("CREATE VIEW `{src}.v` AS SELECT id FROM `{src}.t`")
    entries = access(near, "{src}")
    view = {"view": {"projectId": "old-p", "datasetId": "sales", "tableId": "v"}}
    patch_dataset(near, "{src}", access=[*entries, view])
    near.sync()
    near.patch("{src}.v", description="Changed")
    run = near.sync().run
    patch_dataset(near, "{src}", access=entries)
    near.sync()

    backups.restore(run)

    assert not [entry for entry in access(near, "{dst}") if "view" in entry]
