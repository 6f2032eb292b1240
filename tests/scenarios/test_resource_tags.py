"""On every route, a source's resource tags are named and not copied, and a copy's own stay."""

import pytest

from bqsync.transfer import pins
from tests.support.scripts import render, run
from tests.support.site import outcome
from tests.support.tables import DAYS, daily_rows

ROUTES = {"clone": {"clone": True}, "no bucket": {"src_bucket": None, "dst_bucket": None}}


@pytest.mark.parametrize("route", ["pin", "statement", "clone", "script", "files", "no bucket"])
def test_a_new_table_gets_no_resource_tags(make_site, sandbox, monkeypatch, route):
    site = make_site(crosses=route in ("files", "no bucket"))
    site.table("{src}.t", DAYS, daily_rows(), resourceTags={"1/env": "prod"})
    if route == "statement":
        monkeypatch.setattr(pins, "MANY_NEW_OBJECTS", 1)

    if route == "script":
        script = render(site)
        run(site, script)
        said = script.text
    else:
        said = " ".join(outcome(site.sync(**ROUTES.get(route, {})), "t").warnings)

    assert "resourceTags" not in sandbox.table(f"{site.dst}.t")
    assert "resource tags are not copied: 1/env" in said
    site.assert_same_rows()


def test_a_copy_keeps_its_own_resource_tags(site, sandbox):
    site.table("{src}.t", DAYS, daily_rows(), resourceTags={"1/env": "prod"})
    site.sync()
    site.patch("{dst}.t", resourceTags={"1/env": "test"})
    site.load("{src}.t", daily_rows())

    assert outcome(site.assert_synced(), "t").warnings == ()
    assert sandbox.table(f"{site.dst}.t")["resourceTags"] == {"1/env": "test"}
