"""A filter that matches nothing, and a copy whose source dataset has gone, are named."""

import pytest

from bqsync import Verdict
from bqsync.sandbox import Fault
from tests.support.changed_source import sample


@pytest.mark.parametrize(
    ("options", "warning"),
    sample(
        [
            ({"only": ["old-p.sales.orders", "old-p.sales.typo"]}, "not found: old-p.sales.typo"),
            ({"only": ["old-p.sale.orders"]}, "did you mean old-p.sales.orders"),
            ({"only": ["old-p.sales.events_*"]}, "not found: old-p.sales.events_*"),
            ({"table_or_views_to_copy": ["orders", "^x"]}, "--include ^x matches no object"),
            ({"table_or_views_to_exclude": ["odrers"]}, "--exclude odrers matches no object"),
            ({"table_or_views_to_exclude": ["orders"]}, "select no object"),
            ({"copy_types": ["VIEW"]}, "select no object"),
        ],
        3,
    ),
)
def test_a_filter_that_matches_nothing_is_named(near, sandbox, options, warning):
    sandbox.create_table(f"{near.src}.orders", "id:INT64")

    for result in (near.sync(**options), near.verify(**options)):
        assert [text for text in result.warnings if warning in text]


def test_a_filter_may_match_a_prefix_or_what_only_the_destination_has(near, sandbox):
    sandbox.create_table(f"{near.src}.events_1", "id:INT64")
    sandbox.create_table(f"{near.dst}.old", "id:INT64")

    assert near.plan(only=[f"{near.src}.events_*", f"{near.src}.old"]).warnings == ()


@pytest.mark.parametrize("pair", ["shop.*=shop-dr.*", "shop.*=shop.*_dr"])
def test_the_copy_of_a_dropped_dataset_is_named_and_kept(near, sandbox, pair):
    options = {"pairs": [pair], "dst_location": "US"}
    for name in ("kept", "gone"):
        sandbox.create_dataset(f"shop.{name}")
        sandbox.create_table(f"shop.{name}.t", "id:INT64", [{"id": 1}])
    assert near.sync(**options).warnings == ()
    near.bq.delete_dataset("shop.gone", delete_contents=True)
    copy = pair.partition("=")[2].replace("*", "gone")

    result, proof = near.sync(**options), near.verify(**options)

    assert [text for text in result.warnings if f"no source for {copy};" in text]
    different = [str(o.destination) for o in proof.objects if o.verdict is Verdict.DIFFERENT]
    assert (different, sandbox.row_count(f"{copy}.t")) == ([f"{copy}.*"], 1)


def test_a_dataset_that_was_never_a_copy_is_only_named(near, sandbox):
    sandbox.create_dataset("new-p.own_eu")
    pairs = ["old-p.*=new-p.*_eu"]

    near.table("{src}.t", "id:INT64")
    near.sync()

    proof = near.verify(pairs=pairs)

    assert (proof.verdict, "new-p.own_eu" in proof.warnings[0]) == (Verdict.EQUAL, True)
    sandbox.inject(Fault("error", method="datasets.list", resource="new-p*", reason="accessDenied"))
    assert "was not checked" in near.sync(pairs=pairs).warnings[0]
