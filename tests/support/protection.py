"""Arrange and read the protection of tables and datasets in the sandbox."""

from tests.support.tables import columns, kms_key


def access(site, dataset):
    return site.sandbox.access_in_force(site.name(dataset))


def key_buckets(site, register=False):
    """Give each bucket a default key, which tables with a key need."""
    for name, location in zip(site.buckets, ("us", "europe"), strict=False):
        if register:
            site.sandbox.add_key(kms_key(location, "files"))
        bucket = site.gcs.bucket(name)
        bucket.default_kms_key_name = kms_key(location, "files")
        bucket.patch()


def policies(site, table):
    listed = site.sandbox.row_policies(site.name(table))
    return sorted(policy["rowAccessPolicyReference"]["policyId"] for policy in listed)


def put_policy(site, table, name, predicate, *members):
    grantees = ", ".join(f"'{member}'" for member in members)
    site.sql(
        f"CREATE OR REPLACE ROW ACCESS POLICY {name} ON `{table}` "
        f"GRANT TO ({grantees}) FILTER USING ({predicate})"
    )


def set_tag(site, table, column, tag):
    """Set a column's policy tag, or with None remove it."""
    tags = {"policyTags": {"names": [tag] if tag else []}}
    fields = [f | tags if f["name"] == column else f for f in columns(site, table)]
    site.patch(table, schema={"fields": fields})
