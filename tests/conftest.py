import gc
import os
import sys

import pytest

from tests.support import discovery
from tests.support.clock import VirtualClock

OVER_HTTP = ("tests/sandbox/", "tests/unit/", "tests/cli/test_commands", "tests/cli/test_proxies")


def pytest_addoption(parser):
    parser.addoption(
        "--live",
        metavar="PROJECT",
        help="run the scenario tests against real BigQuery, in throwaway datasets of this project",
    )
    parser.addoption("--live-key", help="for --live: a Cloud KMS key in the us location")
    parser.addoption("--live-tag", help="for --live: a policy tag in the us location")
    parser.addoption(
        "--assumption", action="append", default=[], help="try only the assumption with this id"
    )


def pytest_configure():
    # Containers often turn bytecode off. Each process that a test starts then compiles bqsync.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False
    # At the default of 700, looking for garbage takes a twelfth of the time.
    gc.set_threshold(50_000)


def pytest_collection_finish():
    """Modules and tests live to the end, so the garbage collector need not look at them again."""
    gc.freeze()


def pytest_collection_modifyitems(config, items):
    """A live run takes the scenarios that ask nothing of the sandbox, and opens the network."""
    if not config.getoption("--live"):
        return
    live = [item for item in items if _can_run_live(item)]
    config.hook.pytest_deselected(items=[item for item in items if item not in live])
    items[:] = live
    for item in live:
        item.add_marker(pytest.mark.enable_socket)


def _can_run_live(item):
    fixtures = set(getattr(item, "fixturenames", ()))
    return "make_site" in fixtures and not fixtures & {"sandbox", "clock"}


@pytest.fixture(autouse=True)
def no_ambient_cloud(request, monkeypatch, tmp_path_factory):
    """Keep the developer's credentials, emulators and proxies out of every test."""
    if request.config.getoption("--live"):
        return
    nowhere = str(tmp_path_factory.getbasetemp() / "absent")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", nowhere)
    monkeypatch.setenv("BOTO_CONFIG", nowhere)
    for name in ("BIGQUERY_EMULATOR_HOST", "STORAGE_EMULATOR_HOST"):
        monkeypatch.delenv(name, raising=False)
    for name in ("http_proxy", "https_proxy", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def clock(monkeypatch):
    """The time that bqsync and the sandbox share."""
    clock = VirtualClock()
    monkeypatch.setattr("bqsync.gcp.connection.Clock", lambda: clock)
    return clock


@pytest.fixture
def defined_requests(request, monkeypatch):
    """Fail a test that sends the sandbox a request which Google's APIs do not define."""
    from bqsync.sandbox.gateway import Gateway

    answer, found = Gateway._answer_call, []

    def checked(gateway, sent):
        found.extend(discovery.faults(sent.verb, sent.path, sent.query, sent.body))
        return answer(gateway, sent)

    # The sandbox's own tests send bad requests on purpose.
    if not request.node.nodeid.startswith("tests/sandbox/"):
        monkeypatch.setattr(Gateway, "_answer_call", checked)
    yield
    assert not found, sorted(set(found))


@pytest.fixture
def sandbox(request, clock, defined_requests, monkeypatch):
    """A sandbox. Most tests reach it over HTTP only under `make faults`."""
    from bqsync.sandbox import Sandbox
    from tests.support.direct import skip_sockets

    with Sandbox(clock=clock.now) as sandbox:
        if not (os.environ.get("ALL_FAULTS") or request.node.nodeid.startswith(OVER_HTTP)):
            skip_sockets(sandbox, monkeypatch)
        yield sandbox
