"""A refusal prints the command that overwrites just the held objects."""

import shlex

import pytest


@pytest.mark.parametrize("source_is_dropped", [False, True])
def test_the_printed_command_overwrites_the_held_table_alone(
    bqsync, on_sandbox, sandbox, shop, source_is_dropped
):
    for name in ("it s", "b", "c"):
        sandbox.create_table(f"us.shop.{name}", "id:INT64", [{"id": 1}])
    assert on_sandbox("sync", shop).code == 0
    sandbox.create_table("dr.shop.theirs", "id:INT64", [{"id": 7}])
    sandbox.query("INSERT `dr.shop.it s` VALUES (2)", project="dr")
    if source_is_dropped:
        sandbox.query("DROP TABLE `us.shop.it s`", project="us")

    held = on_sandbox("sync", shop, "--only", "us.shop.*")
    (line,) = (line for line in held.out.splitlines() if line.lstrip().startswith("bqsync sync"))
    again = bqsync(*shlex.split(line)[1:])

    assert (held.code, again.code) == (1, 0)
    assert sandbox.rows("dr.shop.theirs") == [{"id": 7}]
    if source_is_dropped:
        assert "dr.shop.it s" not in sandbox.tables("dr.shop")
    else:
        assert sandbox.rows("dr.shop.it s") == [{"id": 1}]


def test_apply_suggests_no_command_that_it_would_refuse(on_sandbox, sandbox, shop):
    sandbox.create_table("dr.shop.orders", "id:INT64", [{"id": 7}])
    on_sandbox("plan", shop, "--out", "plan.json")

    held = on_sandbox("apply", "plan.json")

    assert "[not-ours]" in held.out
    assert "bqsync apply" not in held.out
