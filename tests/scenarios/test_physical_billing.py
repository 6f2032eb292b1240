"""A plan names the staging tables that physical billing charges for after they are dropped."""

from tests.support.tables import DAYS, daily_rows, patch_dataset


def test_the_plan_names_what_is_billed_after_it_is_dropped(far, sandbox):
    far.table("{src}.t", DAYS, daily_rows())
    patch_dataset(far, "{dst}", storageBillingModel="PHYSICAL", maxTimeTravelHours="48")
    assert (far.sync().warnings, sandbox.retained_bytes) == ((), 0)
    far.load("{src}.t", daily_rows())

    (warning,) = far.plan().warnings
    far.sync()

    assert sandbox.retained_bytes > 0
    assert "physical storage billing" in warning
    assert "1 staging table" in warning
    assert "9 days" in warning


def test_a_new_dataset_takes_its_sources_billing(near):
    near.table("{src}.t", DAYS, daily_rows())
    options = {"pairs": [f"{near.src}=new-p.absent"], "dst_location": "US"}
    assert near.plan(**options).warnings == ()
    patch_dataset(near, "{src}", storageBillingModel="PHYSICAL")
    (warning,) = near.plan(**options).warnings
    assert "14 days" in warning
