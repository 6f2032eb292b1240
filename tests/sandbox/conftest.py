import pytest

from bqsync.sandbox import Sandbox
from tests.sandbox.clients import Clock, bigquery_client, storage_client


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def sandbox(clock):
    """Datasets `us` and `eu` in project `p`, and the bucket `files`."""
    with Sandbox(clock=clock) as running:
        running.create_dataset("p.us", "US")
        running.create_dataset("p.eu", "EU")
        running.create_bucket("files", "US")
        yield running


@pytest.fixture
def bq(sandbox):
    return bigquery_client(sandbox.url)


@pytest.fixture
def gcs(sandbox):
    return storage_client(sandbox.url)
