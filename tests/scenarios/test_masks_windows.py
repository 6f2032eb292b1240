"""A date window does not hide rows that were copied before their table had its rules."""

import pytest

from bqsync import State
from tests.support.site import outcome
from tests.support.tables import BY_DAY

MASK = {"tables": "^ev", "mask": {"email": "null"}, "keep": ["*"]}
WINDOW = {"latest_date": "2024-01-03", "days_before_latest_day": 0, "window_shards": True}
SCHEMA = "day:DATE,email:STRING"
ROWS = [{"day": "2024-01-01", "email": email} for email in ("PLANTED", "a", "b")]


@pytest.mark.parametrize("rule", [MASK, {"tables": "^ev", "where": "email != 'PLANTED'"}], ids=str)
@pytest.mark.parametrize(
    "way_out", [{}, WINDOW | {"prune_outside_window": True}], ids=["no window", "prune"]
)
def test_older_shards_that_lack_a_new_rule_are_refused(near, sandbox, rule, way_out):
    for day in (1, 2, 3):
        sandbox.create_table(f"{near.src}.ev_2024010{day}", SCHEMA, ROWS)
    near.sync()
    near.sql("DROP TABLE `{src}.ev_20240101`")
    near.options["rules"] = [rule]

    for _ in range(2):
        result = near.try_sync(**WINDOW)
        refused = {o.subject.name.name for o in result.outcomes if o.state is State.REFUSED}
        assert refused == {"ev_20240101", "ev_20240102"} and not result.ok

    assert near.verify(**WINDOW).verdict == "different"
    near.sync(**way_out, allow_mass_delete=True)
    assert "PLANTED" not in repr([sandbox.rows(name) for name in sandbox.tables(near.dst)])
    near.assert_converged(**WINDOW)
    assert near.verify(**WINDOW).verdict == "equal"


def test_older_partitions_that_lack_a_new_mask_do_not_pass(near, sandbox):
    sandbox.create_table(f"{near.src}.ev", SCHEMA, ROWS, timePartitioning=BY_DAY)
    near.sync()

    assert outcome(near.try_sync(rules=[MASK], **WINDOW), "ev").code == "would-lose-rows"
    assert near.verify(rules=[MASK], **WINDOW).verdict == "different"
