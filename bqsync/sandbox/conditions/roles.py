"""Google's predefined roles, with those of their permissions that the sandbox checks."""


def _bigquery(*names: str) -> tuple[str, ...]:
    return tuple(f"bigquery.{name}" for name in names)


_METADATA_VIEWER = _bigquery(
    *("datasets.get", "datasets.getIamPolicy", "models.list", "models.getMetadata"),
    *("tables.get", "tables.list", "tables.getIamPolicy"),
    *("routines.get", "routines.list", "routines.getIamPolicy"),
)
_DATA_VIEWER = _METADATA_VIEWER + _bigquery(
    "tables.getData", "tables.export", "tables.createSnapshot", "models.getData", "models.export"
)
_DATA_EDITOR = _DATA_VIEWER + _bigquery(
    *("datasets.create", "models.*", "routines.create", "routines.update", "routines.delete"),
    *("tables.create", "tables.update", "tables.updateData", "tables.delete"),
    *("tables.restoreSnapshot", "tables.createIndex", "tables.deleteIndex"),
)
_DATA_OWNER = _DATA_EDITOR + _bigquery(
    *("datasets.*", "tables.*", "routines.*"),
    *(f"rowAccessPolicies.{verb}" for verb in ("list", "get", "create", "update", "delete")),
    "rowAccessPolicies.?etIamPolicy",
)

# Each permission is a glob pattern.
ROLES = {
    "roles/bigquery.metadataViewer": _METADATA_VIEWER,
    "roles/bigquery.dataViewer": _DATA_VIEWER,
    "roles/bigquery.dataEditor": _DATA_EDITOR,
    "roles/bigquery.dataOwner": _DATA_OWNER,
    "roles/bigquery.jobUser": _bigquery("jobs.create"),
    "roles/bigquery.user": _bigquery(
        *("jobs.create", "jobs.list", "datasets.create", "datasets.get"),
        *("tables.list", "routines.list", "models.list"),
    ),
    "roles/bigquery.admin": _bigquery("*"),
    "roles/storage.objectViewer": ("storage.objects.get", "storage.objects.list"),
    "roles/storage.objectCreator": ("storage.objects.create",),
    "roles/storage.objectAdmin": ("storage.objects.*",),
    "roles/storage.legacyBucketReader": ("storage.buckets.get", "storage.objects.list"),
    "roles/storage.admin": ("storage.*",),
    "roles/iam.serviceAccountTokenCreator": ("iam.serviceAccounts.getAccessToken",),
}
