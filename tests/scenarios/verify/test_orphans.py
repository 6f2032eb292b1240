"""`verify` finds rows of a subset whose parent is missing."""

from tests.scenarios.test_subsets import GERMANS, ITEMS, shop


def test_verify_finds_orphans_that_the_source_does_not_have(near):
    site = near
    shop(site, GERMANS | {"tables": "^items$", "where": "n != '4'"}, ITEMS)
    site.sql("INSERT `{src}.items` VALUES ('5', 'gone')")
    site.sync()
    assert site.verify().verdict == "equal"

    site.sql("DELETE `{dst}.customers` WHERE id = 'c1'")

    reasons = {proof.source.name: proof.reasons for proof in site.verify().objects}
    orphans = "it has 1 orphan that the source does not have (customer -> customers)"
    assert (reasons["orders"], reasons["items"]) == ((orphans,), ())
