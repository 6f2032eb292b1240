"""Small tables, keys and tags for the scenarios about how a table arrives."""

from bqsync.model.schema import normal_fields, policy_tags

BY_DAY = {"type": "DAY", "field": "day"}
DAYS = "id:INT64,day:DATE"
DAY_MS = 24 * 3600 * 1000


def daily_rows(days=4, **columns):
    """One row a day from 2024-01-01, with the day of the month as its id."""
    return [{"id": n, "day": f"2024-01-{n:02}", **columns} for n in range(1, days + 1)]


def kms_key(location, name="a"):
    return f"projects/keys/locations/{location}/keyRings/ring/cryptoKeys/{name}"


def encrypted(key):
    return {"encryptionConfiguration": {"kmsKeyName": key}}


def tag(location, number=1):
    return f"projects/tags/locations/{location}/taxonomies/7/policyTags/{number}"


def tagged(name):
    return {"policyTags": {"names": [name]}}


def resource(site, name):
    return site.get(name).to_api_repr()


def columns(site, name):
    return normal_fields(resource(site, name)["schema"]["fields"])


def tags_of(site, name):
    return {".".join(path): found for path, found in policy_tags(columns(site, name)).items()}


def recreate(site, name, schema, rows, **settings):
    site.bq.delete_table(site.name(name))
    site.table(name, schema, rows, **settings)


def patch_dataset(site, name, **changes):
    path = "/projects/{}/datasets/{}".format(*site.name(name).split("."))
    return site.bq._connection.api_request("PATCH", path, {"accessPolicyVersion": 3}, changes)
