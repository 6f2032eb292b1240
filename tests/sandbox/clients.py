"""Google's clients pointed at a sandbox, and short ways to run jobs through them."""

import requests
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery, storage

NOON = 1_718_452_800.0  # 2024-06-15T12:00:00Z
BY_DAY = {"timePartitioning": {"type": "DAY", "field": "day"}}
US_KEY = "projects/k/locations/us/keyRings/r/cryptoKeys/a"
EU_KEY = "projects/k/locations/europe/keyRings/r/cryptoKeys/a"
US_TAG = "projects/k/locations/us/taxonomies/1/policyTags/2"


class Clock:
    def __init__(self):
        self.now = NOON

    def __call__(self):
        return self.now


def bigquery_client(url):
    return bigquery.Client("p", AnonymousCredentials(), client_options={"api_endpoint": url})


def storage_client(url):
    return storage.Client("p", AnonymousCredentials(), client_options={"api_endpoint": url})


def finished(job):
    """Poll without the client's sleeps, and raise the job's error."""
    while not job.done():
        pass
    job.result()
    return job


def failure(job):
    """The reason and message of a job that must fail."""
    while not job.done():
        pass
    assert job.error_result, "the job succeeded"
    return f"{job.error_result['reason']}: {job.error_result['message']}"


def rest(sandbox, verb, path, body=None, **params):
    """Call BigQuery where its Python client has no method. `path` follows project p."""
    url = f"{sandbox.url}/bigquery/v2/projects/p/{path}"
    return requests.request(verb, url, json=body, params=params, timeout=10)


def add_row_policy(sandbox, dataset, table, name="everyone", predicate="TRUE"):
    body = {
        "rowAccessPolicyReference": {"policyId": name},
        "filterPredicate": predicate,
        "grantees": [sandbox.caller],
    }
    path = f"datasets/{dataset}/tables/{table}/rowAccessPolicies"
    rest(sandbox, "POST", path, body).raise_for_status()


def days(*numbers):
    return [{"id": number, "day": f"2024-06-{number:02}"} for number in numbers]
