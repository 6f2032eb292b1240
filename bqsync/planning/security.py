"""The key, policy tags and row policies of a destination table, and what cannot be kept safe."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from bqsync.config.settings import Settings
from bqsync.model.actions import Checkpoint, DropRowPolicy, PutRowPolicy
from bqsync.model.matches import Match
from bqsync.model.names import ObjectName
from bqsync.model.objects import Object, RowPolicy, Sides
from bqsync.model.plan import (
    MINIMUM_BILLED_BYTES,
    NoRowPolicy,
    Precondition,
    Risk,
    State,
    UnsyncableError,
)
from bqsync.model.schema import (
    Fields,
    Json,
    Path,
    folded,
    map_fields,
    policy_tag,
    policy_tags,
    without,
)
from bqsync.planning.builder import PlanBuilder
from bqsync.planning.given import POLICY, Given
from bqsync.read.resources import fields_of
from bqsync.sql.metadata import partition_counts_query
from bqsync.sql.transfer import unknown_properties


def destination_key(settings: Settings, sides: Sides, key: str | None) -> str | None:
    """Return the copy's key: a mapped one, the dataset's default, or that of the same name."""
    if key and key in settings.kms_keys:
        return settings.kms_keys[key]
    if sides.destination.default_key:
        return sides.destination.default_key
    if key is None or not sides.crosses or "/locations/global/" in key:
        return key
    location = sides.destination.location.lower()
    # Cloud KMS calls the EU multi-region "europe".
    location = "europe" if location == "eu" else location
    return re.sub("/locations/[^/]+/", f"/locations/{location}/", key)


def map_tags(
    settings: Settings, sides: Sides, fields: Fields
) -> tuple[list[Json], dict[Path, str]]:
    """Return the fields with their tags mapped, and the tags that are stripped."""
    policy = settings.on_unmapped_tag or (
        "fail" if settings.policy_tags or sides.crosses else "keep"
    )
    unmapped: dict[Path, str] = {}

    def retag(path: Path, field: Json) -> Json:
        if (tag := policy_tag(field)) is None:
            return field
        if tag in settings.policy_tags or policy == "keep":
            return _tagged(field, settings.policy_tags.get(tag, tag))
        unmapped[path] = tag
        return without(field, "policyTags")

    mapped = map_fields(fields, retag)
    if unmapped and policy == "fail":
        columns = ", ".join(f"{'.'.join(path)} ({tag})" for path, tag in unmapped.items())
        raise UnsyncableError(
            "unmapped-tag",
            f"no mapping for the policy tag of {columns}; "
            "add --policy-tag SRC=DST, or give --on-unmapped-tag strip",
        )
    return mapped, unmapped


def with_tags(resource: Json, tagged: Fields, *, replacing: bool = True) -> Json:
    """Return `resource` with the tags that the columns of the same names have in `tagged`."""
    tags = {folded(path): tag for path, tag in policy_tags(tagged).items()}

    def retag(path: Path, field: Json) -> Json:
        stays = "fields" in field or (policy_tag(field) and not replacing)
        return _tagged(field, tags[folded(path)]) if folded(path) in tags and not stays else field

    if not (tags and fields_of(resource)):
        return resource
    return resource | {"schema": {"fields": map_fields(fields_of(resource), retag)}}


def keeping_tags(resource: Json, destination: Fields) -> Json:
    """Return `resource` with the tags of `destination` on those of its columns that have none."""
    return with_tags(resource, destination, replacing=False)


def keeping_new_tags(resource: Json, *, planned: Json, now: Json) -> Json:
    """Return `resource` with the tags that the destination gained after it was planned."""
    known = policy_tags(fields_of(planned))
    gained = map_fields(fields_of(now), lambda p, f: without(f, "policyTags") if p in known else f)
    return keeping_tags(resource, gained)


def resource_tags(replaced: Object) -> Json:
    """Return what a replacement must take over, since IAM conditions may rest on it."""
    tags = replaced.resource.get("resourceTags")
    return {"resourceTags": tags} if tags else {}


def resource_tag_warnings(match: Match) -> list[str]:
    """Name the resource tags that a new object does not get. A restore does give them."""
    source = match.source
    if not source or source.backup_of or match.destination:
        return []
    keys = ", ".join(sorted(source.resource.get("resourceTags") or ()))
    return [f"its resource tags are not copied: {keys}"] if keys else []


def check_policies_seen(
    policies: Sequence[RowPolicy], destination: Object, *, writes: bool
) -> None:
    """Fail a table whose row policies matter, and cannot be listed."""
    if destination.row_policies is None and (policies or (writes and destination.hides_policies)):
        why = (
            "its source has some" if policies else "staging or a job would show the rows they hide"
        )
        raise UnsyncableError(
            "row-policy",
            f"the row policies of {destination.name} could not be read, and {why}; "
            f"grant BigQuery Data Owner on {destination.name.parent}",
            State.FAILED,
        )


def require_no_row_policy(
    builder: PlanBuilder, settings: Settings, sides: Sides, table: Object, label: str
) -> None:
    """Before a table is replaced, check for the row policies that could not be listed."""
    if table.row_policies is None and table.fields:
        sql = partition_counts_query(table.name, table.partitioning)
        assumed = NoRowPolicy(table.name, settings.query(sides, table.name.parent, sql))
        reason = "it must have no row policy to lose"
        cost = MINIMUM_BILLED_BYTES
        builder.then(
            label, Checkpoint(), reason, Risk.READ, precondition=assumed, bytes_billed=cost
        )


def check_external(match: Match) -> None:
    """Skip an external table with row policies, since it would show rows before it had them."""
    check_columns(match)
    for table in match.objects:
        if table.row_policies != ():
            found = "has row policies" if table.row_policies else "may have row policies"
            raise UnsyncableError(
                "row-policy",
                f"{table.name} {found}, and an external table would show its rows before it had "
                "them; create it by hand",
                State.SKIPPED,
            )


def without_deleted_grantees(policies: Iterable[RowPolicy]) -> tuple[list[RowPolicy], list[str]]:
    """Return the policies without the deleted accounts that BigQuery refuses, and warnings."""
    kept, warnings = [], []
    for policy in policies:
        deleted = [member for member in policy.grantees if member.startswith("deleted:")]
        kept.append(replace(policy, grantees=tuple(m for m in policy.grantees if m not in deleted)))
        warnings += [f"row policy {policy.name} leaves out the grantee {m}" for m in deleted]
    return kept, warnings


def row_policies_to_keep(
    given: Given, desired: Sequence[RowPolicy], destination: Object | None
) -> tuple[RowPolicy, ...]:
    """Return the source's policies, and those of the destination that must stay."""
    existing = (destination.row_policies or ()) if destination else ()
    names = {policy.name for policy in desired}
    own = [
        policy
        for policy in existing
        if not (given.may_remove(POLICY, policy.name) or (given.is_first and policy.name in names))
    ]
    if not desired:
        # With no policy the table would be open, and with no TRUE one bqsync could not write to it.
        own = [p for p in existing if p in own or p.shows_every_row or given.mirrors] or [*existing]
    kept = {policy.name: policy for policy in (*desired, *without_deleted_grantees(own)[0])}
    return tuple(kept.values())


def put_row_policies(
    builder: PlanBuilder,
    table: ObjectName,
    policies: Sequence[RowPolicy],
    existing: Sequence[RowPolicy],
    assumed: Precondition | None = None,
) -> None:
    """Add and update policies first, and only then drop any, so the table is never left open.

    A policy is changed or dropped only if the source is still as `assumed`.
    """
    names = {policy.name for policy in existing}
    # A table's first policy shuts out everyone whom it does not name.
    for policy in sorted(policies, key=lambda policy: not policy.shows_every_row):
        if policy not in existing:
            exists = policy.name in names
            reason = "it differs" if exists else "protection comes before rows"
            risk = Risk.OVERWRITE if exists else Risk.ADD
            put, check = PutRowPolicy(table, policy, exists), assumed if exists else None
            builder.then(f"policy {policy.name}", put, reason, risk, precondition=check)
    for name in sorted(names - {policy.name for policy in policies}):
        drop = DropRowPolicy(table, name)
        builder.then(
            f"drop policy {name}", drop, "gone from the source", Risk.DESTROY, precondition=assumed
        )


def require_full_access(policies: Iterable[RowPolicy]) -> None:
    if not any(policy.grantees and policy.shows_every_row for policy in policies):
        raise UnsyncableError(
            "row-policy",
            "no row policy lets anyone see every row, so the rows can be neither read nor "
            "written whole; add a policy with the filter TRUE for the account that runs bqsync",
        )


def staging_policy(policies: Iterable[RowPolicy]) -> RowPolicy:
    """Return the policy of a staging table: only those who may see every row may see any."""
    grantees = {member for p in policies if p.shows_every_row for member in p.grantees}
    return RowPolicy("bqsync_staging", "TRUE", tuple(sorted(grantees)))


def check_columns(match: Match) -> None:
    """Refuse a column with a property that bqsync does not know, which may protect it."""
    for table in match.objects:
        if unknown := unknown_properties(table.fields):
            reason = f"{table.name} has what bqsync cannot carry safely: {'; '.join(unknown)}"
            raise UnsyncableError("unknown-property", reason)


def _tagged(field: Json, tag: str) -> Json:
    return field | {"policyTags": {"names": [tag]}}
