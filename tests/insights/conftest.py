import json
from dataclasses import dataclass

import pytest
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery

from bqsync.cli import main

ORDERS = "id:INT64,customer:INT64,total:NUMERIC"


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def bqsync(sandbox, capsys):
    def run(*arguments):
        code = main([*arguments, "--endpoint", sandbox.url])
        return Ran(code, *capsys.readouterr())

    return run


@pytest.fixture
def client(sandbox):
    options = {"api_endpoint": sandbox.url}
    with bigquery.Client("shop", AnonymousCredentials(), client_options=options) as client:
        yield client


@pytest.fixture
def shop(sandbox):
    """shop.sales holds two tables and a view over one of them."""
    sandbox.create_dataset("shop.sales")
    sandbox.create_table("shop.sales.orders", ORDERS, [{"id": 1, "customer": 7, "total": "9.5"}])
    sandbox.create_table("shop.sales.totals", "who:INT64,amount:NUMERIC")
    sandbox.create_view("shop.sales.big", "SELECT id FROM `shop.sales.orders` WHERE total > 5")
    return sandbox


@pytest.fixture
def old_shop(shop, clock):
    """The same, last changed 30 days ago."""
    clock.sleep(30 * 86_400)
    return shop


@pytest.fixture
def moved_shop(old_shop, clock):
    """The same, with a copy in shop-eu.sales_eu."""
    old_shop.create_dataset("shop-eu.sales_eu", location="EU")
    old_shop.create_table("shop-eu.sales_eu.orders", ORDERS, [{"id": 1}])
    old_shop.create_table("shop-eu.sales_eu.totals", "who:INT64,amount:NUMERIC")
    old_shop.create_view("shop-eu.sales_eu.big", "SELECT id FROM `shop-eu.sales_eu.orders`")
    clock.sleep(1)
    return old_shop


@pytest.fixture
def ran(sandbox, clock):
    """Record a job of an hour ago, a second after the one before."""
    seconds = iter(range(-3600, 0))

    def record(query="", reads=(), user="ann@example.com", project="shop", **settings):
        settings.setdefault("created", int(clock.now()) + next(seconds))
        return sandbox.seed_job(
            project=project, user=user, query=query, referenced_tables=reads, **settings
        )

    return record


@pytest.fixture(params=["jobs", "logging", "sharded", "partitioned"])
def source(request, shop):
    """Gives the options that read the history so far from one source."""

    def options():
        if request.param in ("jobs", "logging"):
            return ["--source", request.param]
        if not shop.dataset("logs.audit"):
            shop.create_dataset("logs.audit", location="EU")
        partitioned = request.param == "partitioned"
        shop.export_audit_logs("logs.audit", project="shop", partitioned=partitioned)
        return ["--source", "audit-tables", "--audit-datasets", "logs.audit"]

    return options
