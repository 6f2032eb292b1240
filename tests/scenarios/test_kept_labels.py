"""`--keep-labels` leaves matching labels at the destination as they are."""

import pytest

from bqsync import Verdict
from bqsync.model.schema import without
from bqsync.sandbox import Fault
from bqsync.state.labels import users_labels
from tests.support.changes import once
from tests.support.tables import DAYS, daily_rows, recreate

AT_SOURCE = {"env": "prod", "team": "sales"}
OWN = {"env": "dr", "goog-terraform-provisioned": "true"}
EXPECTED = OWN | {"team": "sales"}


def labels(site, name):
    return without(users_labels(site.get(f"{{dst}}.{name}").labels), "bqsync-rules")


def replica(site):
    site.options["keep_labels"] = ["^env$", "^goog-"]
    site.table("{src}.t", DAYS, daily_rows(), labels=AT_SOURCE)
    site.sync()
    assert labels(site, "t") == {"team": "sales"}
    site.patch("{dst}.t", labels=OWN)


def add_rows(site):
    site.load("{src}.t", daily_rows())


def reshape(site):
    recreate(site, "{src}.t", "id:STRING", [{"id": "a"}], labels=AT_SOURCE)


def reshape_under_a_rule(site):
    reshape(site)
    site.options["rules"] = [{"tables": "^t$", "where": "id IS NOT NULL"}]


def become_view(site):
    site.bq.delete_table(site.name("{src}.t"))
    site.sandbox.create_view(site.name("{src}.t"), "SELECT 1 AS id", labels=AT_SOURCE)


def test_labels_stay_through_patches_copies_and_rebuilds(site):
    replica(site)
    site.assert_converged()
    assert site.verify().warnings == ()
    for change in (add_rows, reshape):
        change(site)
        site.assert_synced()
        assert labels(site, "t") == EXPECTED

    site.patch("{src}.t", labels={"team": None, "env": "test"})
    site.assert_synced()

    assert labels(site, "t") == OWN
    assert site.verify().verdict is Verdict.EQUAL


@pytest.mark.parametrize("change", [add_rows, reshape_under_a_rule, become_view])
def test_a_run_that_is_killed_once_the_labels_are_gone_loses_none(near, sandbox, change):
    replica(near)
    change(near)
    once(
        sandbox.after_call,
        lambda _: "env" not in (sandbox.table(f"{near.dst}.t") or {}).get("labels", {}),
        lambda: sandbox.inject(Fault("kill")),
    )
    assert not near.try_sync(allow_mass_delete=True).ok
    sandbox.clear_faults()

    near.sync(allow_mass_delete=True)

    assert labels(near, "t") == EXPECTED
    near.assert_converged()


def test_a_new_dataset_gets_none_of_the_sources_matching_labels(near, sandbox):
    source = near.dataset("old-p", "labelled", "US", labels=AT_SOURCE)

    near.sync(pairs=[f"{source}=new-p.fresh"], dst_location="US", keep_labels="env")

    labels = sandbox.dataset("new-p.fresh")["labels"]
    assert labels == {"team": "sales", "bqsync-created": labels["bqsync-created"]}
