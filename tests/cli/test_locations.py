"""A `*` whose sources lie in several locations."""

import shlex

import pytest

STAR = "us.*=dr.*"


@pytest.fixture
def paris(sandbox, shop):
    sandbox.create_dataset("us.paris", location="EU")
    sandbox.create_dataset("dr.paris", location="EU")
    sandbox.create_table("us.paris.t", "id:INT64", [{"id": 1}])


def printed_commands(ran):
    lines = map(str.strip, ran.err.splitlines())
    return [shlex.split(line)[1:] for line in lines if line.startswith("bqsync ")]


def test_the_error_gives_a_command_for_each_location(bqsync, on_sandbox, sandbox, paris):
    refused = on_sandbox("sync", STAR)

    assert [bqsync(*command).code for command in printed_commands(refused)] == [0, 0]
    assert sandbox.rows("dr.paris.t") == [{"id": 1}]
    assert len(sandbox.rows("dr.shop.orders")) == 2
    assert "error: 2 problems:" in refused.err


def test_detach_and_destroy_keep_to_the_location(on_sandbox, sandbox, paris):
    for location in ("EU", "US"):
        assert on_sandbox("sync", STAR, "--src-location", location).code == 0

    detached = on_sandbox("detach", STAR, "--src-location=US", "-n", "--json").document
    assert [pair["destination"] for pair in detached["pairs"]] == ["dr.shop"]
    assert "no copy has a source in" in on_sandbox("detach", STAR, "--src-location=asia-east1").err

    destroyed = on_sandbox("destroy", STAR, "--src-location=EU", "--yes")
    assert "--src-location None" in destroyed.out
    assert "dr.paris.t" not in sandbox.tables("dr.paris")
    assert len(sandbox.rows("dr.shop.orders")) == 2
