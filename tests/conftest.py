import pytest

from tests.support.clock import VirtualClock


@pytest.fixture(autouse=True)
def no_ambient_cloud(monkeypatch, tmp_path_factory):
    """Keep the developer's credentials, emulators and proxies out of every test."""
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
def sandbox(clock):
    from bqsync.sandbox import Sandbox

    with Sandbox(clock=clock.now) as sandbox:
        yield sandbox
