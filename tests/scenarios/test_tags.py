"""Policy tags are mapped, and none is lost without a warning."""

import pytest

from bqsync import State
from tests.support.edge_values import field, record
from tests.support.exposure import ExposureWatch
from tests.support.site import outcome
from tests.support.tables import BY_DAY, daily_rows, tag, tagged, tags_of

EMAIL, PHONE = tag("us", 1), tag("us", 2)
ROWS = daily_rows(email="ann@example.com", contact={"phone": "555"})


def schema(email=EMAIL, phone=PHONE):
    def column(name, with_tag):
        return field(name) | {"policyTags": {"names": [with_tag] if with_tag else []}}

    nested = record("contact", field("phone")) | {"fields": [column("phone", phone)]}
    return [field("id", "INT64"), field("day", "DATE"), column("email", email), nested]


def mapping(site):
    location = "eu" if site.crosses else "us"
    return {EMAIL: tag(location, 11), PHONE: tag(location, 12)}


@pytest.fixture
def people(request, sandbox):
    """Seed the test's site, whichever of the three it is."""
    (name,) = {"site", "near", "far"} & set(request.fixturenames)
    request.getfixturevalue(name).table("{src}.t", schema(), ROWS, timePartitioning=BY_DAY)


def test_mapped_tags_are_there_after_every_call(site, sandbox, people):
    site.options["policy_tags"] = mapped = mapping(site)
    watch = ExposureWatch(sandbox, site.dst, tags=mapped.values())

    for added in (ROWS[:1], ROWS):
        site.sync()
        site.load("{src}.t", added)
    site.assert_synced()

    assert tags_of(site, "{dst}.t") == {"email": mapped[EMAIL], "contact.phone": mapped[PHONE]}
    assert len(watch.checked) > 1
    assert watch.exposures == []


def test_with_no_mapping_tags_stay_within_a_location(near, people):
    result = near.assert_synced()

    assert tags_of(near, "{dst}.t") == {"email": EMAIL, "contact.phone": PHONE}
    assert outcome(result, "t").route == "copy job for the whole table"


def test_stripped_tags_are_named(far, people):
    email, phone = outcome(far.assert_synced(on_unmapped_tag="strip"), "t").warnings

    assert tags_of(far, "{dst}.t") == {}
    assert "column email arrives without its policy tag" in email
    assert "column contact.phone arrives without its policy tag" in phone


def test_an_unmapped_tag_fails_the_table_unless_told_to_strip(site, people):
    partial = {EMAIL: mapping(site)[EMAIL]}

    for options in ({"policy_tags": partial}, {"on_unmapped_tag": "fail"}):
        refused = outcome(site.try_sync(**options), "t")
        assert (refused.code, site.names("{dst}")) == ("unmapped-tag", [])
        assert f"contact.phone ({PHONE})" in refused.reason
    site.assert_synced(policy_tags=partial, on_unmapped_tag="strip")

    assert tags_of(site, "{dst}.t") == {"email": partial[EMAIL]}


def test_a_tag_set_at_the_destination_replaces_a_stripped_one(far, sandbox, people):
    far.options["on_unmapped_tag"] = "strip"
    far.sync()
    far.patch("{dst}.t", schema={"fields": schema(tag("eu", 5), None)})
    watch = ExposureWatch(sandbox, far.dst, tags=[tag("eu", 5)])
    far.load("{src}.t", ROWS)

    far.assert_synced()

    assert watch.exposures == []


def test_a_tag_comes_off_only_after_the_rows_that_it_protected(site, sandbox, people):
    site.options["policy_tags"] = mapped = mapping(site)
    site.sync()
    site.sql("UPDATE `{src}.t` SET email = 'scrubbed' WHERE id = 1")
    site.patch("{src}.t", schema={"fields": schema(None, EMAIL)})
    exposed = []

    def look(_):
        email = sandbox.table(f"{site.dst}.t")["schema"]["fields"][2]
        scrubbed = any(row["email"] == "scrubbed" for row in sandbox.rows(f"{site.dst}.t"))
        exposed.append("policyTags" not in email and not scrubbed)

    sandbox.after_call.append(look)

    result = site.assert_synced()

    assert not any(exposed)
    assert tags_of(site, "{dst}.t") == {"contact.phone": mapped[EMAIL]}
    assert "column email loses its policy tag" in outcome(result, "t").warnings[0]


@pytest.mark.parametrize("limit", ["mask_tag", "deny_tag"])
def test_columns_that_the_caller_cannot_read_fail_the_table(site, sandbox, people, limit):
    encoded = [field("span", "INTERVAL", **tagged(PHONE))]
    site.table("{src}.encoded", encoded, [{"span": "P1D"}])
    getattr(sandbox, limit)(PHONE)

    for options in ({"on_unmapped_tag": "strip"}, {"policy_tags": mapping(site)}):
        result = site.try_sync(**options)

        assert result.count(State.FAILED) == 2
        assert not any(sandbox.row_count(f"{site.dst}.{name}") for name in site.names("{dst}"))
        assert site.files() == []


def test_with_no_bucket_a_tagged_table_is_refused(far, people):
    refused = outcome(far.try_sync(src_bucket=None, dst_bucket=None, policy_tags=mapping(far)), "t")

    assert refused.code == "needs-bucket"
    assert "policy tags" in refused.reason


def test_a_tag_added_to_a_biglake_table_arrives(near, sandbox):
    lake = {"sourceUris": ["gs://lake/*"], "sourceFormat": "CSV", "connectionId": "p.us.lake"}
    near.table("{src}.lake", [field("email")], externalDataConfiguration=lake)
    near.sync()
    near.patch("{dst}.lake", resourceTags={"1/pii": "yes"})
    near.patch("{src}.lake", schema={"fields": [field("email", **tagged(EMAIL))]})

    near.assert_synced()

    assert tags_of(near, "{dst}.lake") == {"email": EMAIL}
    assert near.get("{dst}.lake").resource_tags == {"1/pii": "yes"}


def test_the_destinations_resource_tags_are_never_removed(far, sandbox):
    far.table("{src}.t", "id:INT64", [{"id": 1}])
    far.table("{dst}.t", "id:STRING", resourceTags={"1/pii": "yes"})

    refused = outcome(far.try_sync(src_bucket=None, dst_bucket=None), "t")
    far.assert_synced()

    assert "resource tags" in refused.reason
    assert far.get("{dst}.t").resource_tags == {"1/pii": "yes"}
