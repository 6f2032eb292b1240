"""Tables. `transfer/` plans and moves their rows."""

from collections.abc import Iterator

from bqsync.compare import diff, schema
from bqsync.model.objects import Kind, Object
from bqsync.model.partitioning import Partitioning, partitioned_alike
from bqsync.model.schema import Fields, Json, policy_tag, without
from bqsync.model.source import Source
from bqsync.planning.desired import Desired

# These change neither what a query returns nor who may see it, and few copying tools carry them.
_MINOR = ("description", "friendlyName", "labels", "expirationTime")
_COLUMN_WORDS = {"defaultValueExpression": "default", "policyTags": "policy tag"}


def differences(source: Source, destination: Object, desired: Desired) -> list[str]:
    """Describe each difference that makes the copy unequal."""
    if destination.kind is Kind.ROUTINE:
        keys = diff.routine_differences(destination=destination.resource, desired=desired.resource)
        words = ["definition" if k == "definitionBody" else k for k in keys if k not in _MINOR]
        return [f"its {word} differs" for word in words]
    patch = without(_patch(destination, desired), "schema", "encryptionConfiguration", *_MINOR)
    if destination.kind is not Kind.TABLE:
        existing, wanted = destination.resource, desired.resource
        if any(diff.replacement_reasons(destination.kind, destination=existing, desired=wanted)):
            return ["its definition differs"]
        if not patch and diff.is_stale_view(source=source, destination=destination):
            return ["its columns differ, as the source was saved again"]
        return [f"its {diff.describe({key: None})} differs" for key in patch]
    found = list(_columns(destination.fields, desired.fields))
    partitioning = Partitioning.of(desired.resource)
    if not partitioned_alike(destination.partitioning, partitioning):
        found.append(_instead("its partitioning", destination.partitioning, partitioning))
        patch = without(patch, "timePartitioning")
    if destination.key != desired.key:
        found.append(_instead("its encryption key", destination.key, desired.key))
    if diff.foreign_keys(destination.resource) != diff.foreign_keys(desired.resource):
        found.append("its foreign keys differ")
    found += _row_policies(destination, desired)
    return [*found, *(f"its {diff.describe({key: None})} differs" for key in patch)]


def minor_differences(destination: Object, desired: Desired) -> str:
    """Name what a sync would still update in a copy that is otherwise equal."""
    if destination.kind is Kind.ROUTINE:
        keys = diff.routine_differences(destination=destination.resource, desired=desired.resource)
        return diff.describe(dict.fromkeys(key for key in keys if key in _MINOR))
    patch = _patch(destination, desired)
    keys = [key for key in patch if key in _MINOR]
    return diff.describe(dict.fromkeys(keys + ["column descriptions"] * ("schema" in patch)))


def _patch(destination: Object, desired: Desired) -> Json:
    return diff.table_patch(
        destination.kind, destination=destination.resource, desired=desired.resource
    )


def _columns(destination: Fields, desired: Fields) -> Iterator[str]:
    for found in schema.column_differences(destination=destination, desired=desired):
        if found.destination is None:
            yield f"column {found.column} is missing"
        elif found.desired is None:
            yield f"column {found.column} is only at the destination"
        else:
            fields = found.destination, found.desired
            for key in (key for key in found.keys if key != "description"):
                values = (policy_tag(f) if key == "policyTags" else f.get(key) for f in fields)
                what = _COLUMN_WORDS.get(key, key)
                yield _instead(f"the {what} of column {found.column}", *values)


def _row_policies(destination: Object, desired: Desired) -> Iterator[str]:
    if destination.row_policies is None:
        return
    existing = {policy.name: policy for policy in destination.row_policies}
    for wanted in desired.row_policies:
        policy = existing.get(wanted.name)
        if policy is None:
            yield f"row policy {wanted.name} is missing"
        elif (policy.predicate, set(policy.grantees)) != (wanted.predicate, set(wanted.grantees)):
            yield f"row policy {wanted.name} differs"


def _instead(subject: str, existing: object, wanted: object) -> str:
    return f"{subject} is {existing or 'not set'}, and should be {wanted or 'unset'}"
