"""Customer-managed keys are mapped, named on every write, and never silently left off."""

import pytest

from bqsync import State, Verdict
from bqsync.sandbox import Fault
from tests.support.exposure import ExposureWatch
from tests.support.protection import key_buckets
from tests.support.site import LEDGER, outcome
from tests.support.tables import (
    BY_DAY,
    DAYS,
    daily_rows,
    encrypted,
    kms_key,
    patch_dataset,
    recreate,
)

KEY = kms_key("us")


@pytest.fixture
def make_site(make_site):
    def make(crosses):
        key_buckets(site := make_site(crosses))
        return site

    return make


def home(site):
    return "europe" if site.crosses else "us"


def key_of(site, name):
    settings = site.get(name).encryption_configuration
    return settings and settings.kms_key_name.partition("/cryptoKeyVersions")[0]


def test_adding_changing_and_removing_a_key_converge(site, sandbox):
    site.table("{src}.t", DAYS, daily_rows())
    site.sync()

    recreate(site, "{src}.t", DAYS, daily_rows(), **encrypted(KEY))
    added = outcome(site.assert_synced(), "t")
    assert (added.state, key_of(site, "{dst}.t")) == (State.REPLACED, kms_key(home(site)))

    site.patch("{src}.t", **encrypted(kms_key("us", "b")))
    changed = outcome(site.assert_synced(), "t")
    assert (changed.state, key_of(site, "{dst}.t")) == (State.UPDATED, kms_key(home(site), "b"))

    recreate(site, "{src}.t", DAYS, daily_rows())
    removed = outcome(site.assert_synced(), "t")
    assert (removed.reason, key_of(site, "{dst}.t")) == ("it loses its key", None)


def test_the_destinations_default_key_wins_unless_a_key_is_mapped(site, sandbox):
    default, chosen = kms_key(home(site), "default"), kms_key(home(site), "chosen")
    site.table("{dst}.older", DAYS, daily_rows())
    patch_dataset(site, "{dst}", defaultEncryptionConfiguration={"kmsKeyName": default})
    site.table("{src}.older", DAYS, daily_rows())
    site.table("{src}.plain", DAYS, daily_rows(), timePartitioning=BY_DAY)
    site.table("{src}.keyed", DAYS, daily_rows(), **encrypted(kms_key("us", "other")))
    site.table("{src}.mapped", DAYS, daily_rows(), **encrypted(KEY))
    site.options["kms_keys"] = {f"{KEY}/cryptoKeyVersions/2": chosen}
    site.sync(allow_mass_delete=True)
    site.load("{src}.plain", [*daily_rows(1), {"id": 0}])

    site.assert_synced()

    found = {name: key_of(site, f"{{dst}}.{name}") for name in site.names("{dst}")}
    assert found == {"older": default, "plain": default, "keyed": default, "mapped": chosen}


def test_every_job_names_its_key(far, sandbox):
    rows = [*daily_rows(), {"id": 0}]
    far.table("{src}.t", DAYS, rows, timePartitioning=BY_DAY, **encrypted(KEY))
    far.table("{src}.encoded", "span:INTERVAL", [{"span": "P1D"}], **encrypted(KEY))
    far.options["query_cmek"] = [kms_key("us", "query"), kms_key("europe", "query")]
    watch = ExposureWatch(sandbox, far.dst, keys=[kms_key("europe")])
    far.sync()
    far.load("{src}.t", [rows[0], rows[-1]])

    far.sync(do_day_partition_deep_check=True)

    named = set()
    for job in sandbox.jobs():
        for kind in {"copy", "load", "query"} & job["configuration"].keys():
            settings = job["configuration"][kind]
            if "bqsync" in job["configuration"].get("labels", ()) and LEDGER not in str(settings):
                key = settings["destinationEncryptionConfiguration"]["kmsKeyName"]
                named.add((settings.get("query", kind).split()[0].replace("WITH", "SELECT"), key))
    assert named == {
        *((kind, kms_key("europe")) for kind in ("copy", "load", "MERGE")),
        *((kind, kms_key("us", "query")) for kind in ("SELECT", "EXPORT")),
        ("SELECT", kms_key("europe", "query")),
    }
    assert watch.exposures == []


def encrypt_source(site):
    patch_dataset(site, "{src}", defaultEncryptionConfiguration={"kmsKeyName": KEY})
    site.table("{src}.t", DAYS, daily_rows(), timePartitioning=BY_DAY)
    key_buckets(site, register=True)
    site.sandbox.add_key(KEY, projects=["old-p"])
    site.sandbox.add_key(kms_key("europe"), projects=["new-p"])


def test_queries_do_not_need_the_sources_default_key(far):
    encrypt_source(far)

    far.assert_synced()

    assert far.verify().verdict is Verdict.EQUAL


def test_a_default_key_is_sent_on_demand_and_its_denial_names_the_account(far, sandbox):
    encrypt_source(far)
    patch_dataset(far, "{dst}", defaultEncryptionConfiguration={"kmsKeyName": kms_key("europe")})
    sandbox.queries_need_keys = True

    reason = outcome(far.try_sync(), "t").reason
    assert f"on the key to {far.bq.get_service_account_email('new-p')}" in reason

    sandbox.add_key(KEY, projects=["old-p", "new-p"])
    far.assert_synced()
    assert far.verify().verdict is Verdict.EQUAL


def test_a_demand_for_a_key_that_no_dataset_has_names_the_option(near, sandbox):
    near.table("{src}.t", DAYS, daily_rows())
    sandbox.queries_need_keys = True

    assert "--query-cmek" in outcome(near.try_sync(), "t").reason


@pytest.mark.parametrize("registered", [False, True], ids=["missing", "not granted"])
def test_a_key_that_cannot_be_used_fails_its_tables_by_name(far, sandbox, registered):
    key_buckets(far, register=True)
    sandbox.add_key(KEY)
    if registered:
        sandbox.add_key(kms_key("europe"), granted=False)
    far.table("{src}.loaded", DAYS, daily_rows(), **encrypted(KEY))
    far.table("{src}.empty", DAYS, **encrypted(KEY))
    far.table("{src}.plain", DAYS, daily_rows())

    result = far.try_sync()

    for name in ("loaded", "empty"):
        assert outcome(result, name).state is State.FAILED
        assert kms_key("europe") in outcome(result, name).reason
    assert (far.names("{dst}"), far.files()) == (["plain"], [])


def test_an_export_goes_on_without_a_query_key_if_bigquery_takes_none(far, sandbox):
    far.table("{src}.t", "span:INTERVAL", [{"span": "P1D"}], **encrypted(KEY))
    message = "Cannot set kms key name in jobs with EXPORT statements"
    refusal = Fault(
        "error", mutating=True, job_kind="query", times=1, reason="invalid", message=message
    )
    sandbox.inject(refusal)

    far.assert_synced(query_cmek=[KEY, kms_key("europe")])

    assert (refusal.hits, key_of(far, "{dst}.t")) == (1, kms_key("europe"))


def test_with_no_bucket_a_key_is_mapped_but_cannot_be_added(far, sandbox):
    del far.options["src_bucket"], far.options["dst_bucket"]
    default = kms_key("europe", "default")
    patch_dataset(far, "{dst}", defaultEncryptionConfiguration={"kmsKeyName": default})
    far.table("{src}.keyed", DAYS, daily_rows(), **encrypted(KEY))
    far.table("{src}.plain", DAYS, daily_rows())

    result = far.try_sync()

    assert key_of(far, "{dst}.keyed") == default
    assert outcome(result, "plain").code == "needs-bucket"


def test_a_key_that_bigquery_forces_is_not_rebuilt_every_night_under_mirror(near, sandbox):
    near.table("{src}.t", DAYS)

    def force_key(call):
        if call.method == "tables.insert":
            call.body.update(encrypted(KEY))

    sandbox.before_call.append(force_key)

    near.assert_synced(access="mirror")

    assert key_of(near, "{dst}.t") == KEY
