"""The protection of a restored table, which is never less than the table had just before."""

from collections.abc import Iterator
from dataclasses import replace

from bqsync.model.objects import Kind, Object
from bqsync.model.plan import UnsyncableError
from bqsync.model.schema import folded, policy_tag, policy_tags, walk
from bqsync.planning.security import with_tags

PROTECTED_KINDS = (Kind.TABLE, Kind.EXTERNAL)


def with_protection_of(now: Object | None, original: Object) -> Object:
    """Return a backed-up object with the tags, key and row policies that its table has `now`.

    Where the table has none, the backup's apply. Row policies are not mixed, as each lets more in.
    """
    if now is None or original.kind not in PROTECTED_KINDS:
        return original
    resource = with_tags(original.resource, now.fields)
    if now.key and original.kind is Kind.TABLE:
        resource = resource | {"encryptionConfiguration": {"kmsKeyName": now.key}}
    policies = now.row_policies or original.row_policies
    return replace(original, resource=resource, row_policies=policies)


def check_no_renamed_tag(now: Object, original: Object) -> None:
    """Refuse a backup that may hold a tagged column under an earlier name, with no tag."""
    ours, theirs = ({folded(p): f for p, f in walk(table.fields)} for table in (now, original))
    tagged = {f["type"]: p for p, f in ours.items() if p not in theirs and policy_tag(f)}
    for path, field in theirs.items():
        if path not in ours and field["type"] in tagged and not policy_tag(field):
            raise UnsyncableError(
                "unmasked",
                f"its backup has no tag on {'.'.join(path)}, which may be the column that is now "
                f"the tagged {'.'.join(tagged[field['type']])}; give --allow-unmasked if that is "
                "meant",
            )


def protection_warnings(*, restored: Object, original: Object) -> Iterator[str]:
    """Name the protection that is not put back as it was."""
    tags = {folded(path): tag for path, tag in policy_tags(original.fields).items()}
    for path, tag in policy_tags(restored.fields).items():
        if tags.get(folded(path)) != tag:
            yield f"column {'.'.join(path)} keeps a policy tag that its backup does not have"
    if restored.key != original.key:
        yield f"it keeps the key {restored.key}, which its backup does not have"
    if {*(restored.row_policies or ())} != {*(original.row_policies or ())}:
        yield "it keeps row policies that differ from its backup's"
