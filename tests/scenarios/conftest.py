"""Scenarios arrange both sides, sync, and read both sides back."""

import pytest
import requests
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery, storage

from tests.support.site import Site


@pytest.fixture
def make_site(request):
    """On the sandbox, `old-p.sales` is synced to `new-p.sales_eu`."""
    project = request.config.getoption("--live")
    sites = []

    def make(crosses):
        if project:
            clients = bigquery.Client(project), storage.Client(project)
            sites.append(Site(*clients, project, project, crosses))
            return sites[-1]
        sandbox = request.getfixturevalue("sandbox")
        # Looking for proxies in the environment on each call takes a tenth of a scenario's time.
        session = requests.Session()
        session.trust_env = False
        request.addfinalizer(session.close)
        options = {"_http": session, "client_options": {"api_endpoint": sandbox.url}}
        kinds = (bigquery.Client, storage.Client)
        clients = [kind("old-p", AnonymousCredentials(), **options) for kind in kinds]
        return Site(*clients, "old-p", "new-p", crosses, sandbox)

    yield make
    for site in sites:
        site.clean_up()


@pytest.fixture
def near(make_site):
    """Both datasets are in the US."""
    return make_site(crosses=False)


@pytest.fixture
def far(make_site):
    """From the US to the EU, with a bucket in each."""
    return make_site(crosses=True)


@pytest.fixture(params=[False, True], ids=["near", "far"])
def site(request, make_site):
    return make_site(crosses=request.param)
