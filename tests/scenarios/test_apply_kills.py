"""A second `apply` finishes one that was killed. `make faults` kills it at every write."""

from contextlib import suppress

import pytest

from bqsync import BqsyncError
from bqsync.sandbox import Fault
from tests.support.changed_source import ChangedSource, days, sample
from tests.support.saved_plans import Review
from tests.support.site import outcome

KILLS = [
    (crosses, nth) for crosses, most in ((False, 32), (True, 56)) for nth in range(1, most + 1)
]


def killed(review, fault):
    review.sandbox.inject(fault)
    with suppress(BqsyncError):
        review.apply()
    review.sandbox.clear_faults()
    review.sandbox.finish_jobs()


@pytest.mark.parametrize(("crosses", "nth"), sample(KILLS, 2))
def test_a_second_apply_finishes_the_first(make_site, tmp_path, crosses, nth):
    work = ChangedSource(make_site(crosses))
    review = Review(work.site, tmp_path)
    review.save()
    killed(review, Fault("kill_after", mutating=True, nth=nth))

    result = review.apply()

    assert [o.reason for o in result.outcomes if o.state.is_fault] == []
    work.assert_finished()


@pytest.mark.parametrize(("side", "code"), [("src", ""), ("dst", "destination-changed")])
def test_its_own_writes_are_told_from_those_of_others(near, sandbox, tmp_path, side, code):
    sandbox.create_table(f"{near.src}.t", "id:INT64,day:DATE", days(1))
    near.sync()
    sandbox.append_rows(f"{near.src}.t", days(2))
    review = Review(near, tmp_path)
    review.save()
    killed(review, Fault("kill_after", "jobs.insert", job_kind="copy"))
    assert review.ids("t") == [1, 2]
    near.sql(f"UPDATE `{{{side}}}.t` SET id = 7 WHERE id = 2")

    assert outcome(review.apply(), "t").code == code
    assert review.ids("t") == [1, 7]


@pytest.fixture
def after_a_failure(near, sandbox, tmp_path):
    """A sync was killed before the plan was made, so its lease is still there."""
    sandbox.create_table(f"{near.src}.t", "id:INT64,day:DATE", days(1))
    near.sync()
    sandbox.append_rows(f"{near.src}.t", days(2))
    sandbox.inject(Fault("kill_after", "datasets.patch"))
    with suppress(BqsyncError):
        near.try_sync()
    sandbox.clear_faults()
    sandbox.create_view(f"{near.src}.v", "SELECT 1 AS one")
    review = Review(near, tmp_path)
    review.save()
    return review


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("t", "UPDATE `{dst}.t` SET id = 7 WHERE TRUE"),
        ("t", "ALTER TABLE `{dst}.t` SET OPTIONS (description = 'mine')"),
        ("v", "CREATE VIEW `{dst}.v` AS SELECT 2 AS mine"),
    ],
)
def test_a_run_that_failed_before_the_plan_explains_no_edit(after_a_failure, near, name, edit):
    near.sql(edit)
    near.sandbox.append_rows(f"{near.src}.t", days(3))

    for _ in range(2):
        assert outcome(after_a_failure.apply(), name).code == "destination-changed"
        assert name not in after_a_failure.written()


def test_an_apply_that_follows_a_failure_is_finished_too(after_a_failure, near):
    killed(after_a_failure, Fault("kill_after", "jobs.insert", job_kind="copy"))

    assert after_a_failure.apply().ok
    near.assert_same_rows()
