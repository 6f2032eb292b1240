import json
import os
from typing import NamedTuple

import pytest

from bqsync.cli import main
from bqsync.errors import BqsyncError


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def document(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def no_ambient_settings(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in [*os.environ]:
        if name.startswith("BQSYNC_") or name.upper() in ("NO_PROXY", "FORCE_COLOR"):
            monkeypatch.delenv(name)


@pytest.fixture
def bqsync(capsys):
    """Run a command line in this process."""

    def run(*arguments):
        code = main([str(argument) for argument in arguments])
        return Ran(code, *capsys.readouterr())

    return run


@pytest.fixture
def on_sandbox(bqsync, sandbox):
    return lambda *arguments: bqsync(*arguments, "--endpoint", sandbox.url)


@pytest.fixture
def spec_of(bqsync, monkeypatch):
    """Return the Spec that a command line would sync."""
    specs = []

    def record(spec, **_):
        specs.append(spec)
        raise BqsyncError("recorded")

    def run(*arguments):
        ran = bqsync(*arguments)
        assert specs, ran.err
        return specs.pop()

    monkeypatch.setattr("bqsync.api.sync", record)
    return run


@pytest.fixture
def shop(sandbox):
    """A source with a partitioned table and a view, an empty destination, and their pair."""
    sandbox.create_dataset("us.shop")
    sandbox.create_dataset("dr.shop")
    sandbox.create_table(
        "us.shop.orders",
        "id:INT64,day:DATE",
        [{"id": 1, "day": "2025-01-01"}, {"id": 2, "day": "2025-01-02"}],
        timePartitioning={"type": "DAY", "field": "day"},
    )
    sandbox.create_view("us.shop.recent", "SELECT id FROM `us.shop.orders`")
    sandbox.reset_usage()
    return "us.shop=dr.shop"
