"""What a successful reply must hold. A proxy can answer 200 with nothing, or with half a page.

Such a reply is a transient failure. Taken at its word, it would say that tables or rows are gone.
"""

from typing import Any

from bqsync.errors import Failure, ServiceError
from bqsync.model.schema import Json

_TABLE = ("tableReference.tableId", "type")
# Dotted paths, by method, verb or collection. `?` marks a list, which Google leaves out when it
# is empty; the rest of the path holds for each of its items.
_REQUIRED = {
    "datasets": ("datasetReference.datasetId", "id", "location", "etag"),
    "datasets.list": ("kind", "datasets?.datasetReference.datasetId"),
    "tables.get": _TABLE,
    "tables.insert": _TABLE,
    "tables.patch": _TABLE,
    "tables.list": ("kind", *(f"tables?.{path}" for path in _TABLE)),
    "tabledata.list": ("totalRows", "rows?.f"),
    "routines.get": ("routineReference.routineId", "routineType"),
    "routines.list": ("routines?.routineReference.routineId",),
    "models.get": ("modelReference.modelId",),
    "models.list": ("models?.modelReference.modelId",),
    "rowAccessPolicies.list": (
        "rowAccessPolicies?.rowAccessPolicyReference.policyId",
        "rowAccessPolicies?.filterPredicate",
    ),
    "transferConfigs": ("name", "displayName"),
    "transferConfigs.list": ("transferConfigs?.name", "transferConfigs?.displayName"),
    "getIamPolicy": ("etag",),
    "jobs.get": ("jobReference.jobId", "status.state"),
    "jobs.insert": ("status.state",),
    "jobs.list": ("kind", "jobs?.jobReference.jobId"),
    "jobs.query": ("jobComplete",),
    "jobs.getQueryResults": ("jobComplete",),
    "projects.getServiceAccount": ("email",),
    "buckets.get": ("location",),
    "buckets.testIamPermissions": ("kind",),
    "objects.list": ("kind", "items?.name"),
    "objects.rewrite": ("done",),
    "entries.list": ("entries?.logName",),
}


class BadReplyError(ServiceError):
    """A reply that reports success, but is empty, malformed or shorter than it says."""

    def __init__(self, method: str, fault: str) -> None:
        message = f"the reply to {method} {fault}; check the network, and any proxy"
        super().__init__(message, Failure.TRANSIENT)


def checked(method: str, reply: object) -> Json:
    """Return the reply to a method of the API. Raises BadReplyError if it cannot be whole."""
    if not isinstance(reply, dict):
        raise BadReplyError(method, "is not a JSON object" if reply else "is empty")
    if "error" in reply:
        raise BadReplyError(method, "holds an error, yet reports success")
    collection, _, verb = method.partition(".")
    key = next((key for key in (method, verb, collection) if key in _REQUIRED), "")
    require(method, reply, *_REQUIRED.get(key, ()))
    return reply


def require(method: str, reply: Json, *paths: str) -> None:
    """Raise BadReplyError unless the reply has a value at each dotted path."""
    for path in paths:
        if not _has(reply, path.split(".")):
            raise BadReplyError(method, f"lacks {path.replace('?', '')}")


def _has(value: Any, path: list[str]) -> bool:
    if not path:
        return value is not None
    if not isinstance(value, dict):
        return False
    key, *rest = path
    if not key.endswith("?"):
        return _has(value.get(key), rest)
    items = value.get(key[:-1], [])
    return isinstance(items, list) and all(_has(item, rest) for item in items)
