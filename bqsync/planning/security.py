"""The key, policy tags and row policies of a destination table, and what cannot be kept safe."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from bqsync.compare.resources import fields_of
from bqsync.config.settings import Settings
from bqsync.model.actions import Checkpoint, DropRowPolicy, PutRowPolicy
from bqsync.model.matches import Match
from bqsync.model.names import ObjectName
from bqsync.model.objects import Object, RowPolicy, Sides
from bqsync.model.plan import MINIMUM_BILLED_BYTES, Risk, State, UnsyncableError
from bqsync.model.preconditions import NoRowPolicy, Precondition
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
from bqsync.sql.metadata import partition_counts_query
from bqsync.sql.transfer import unknown_properties


def destination_key(settings: Settings, sides: Sides, key: str | None) -> str | None:
    """An explicit mapping wins, then the destination's default, then the key of the same name."""
    if key and key in settings.keys:
        return settings.keys[key]
    if sides.destination.default_key:
        return sides.destination.default_key
    if key is None or not sides.crosses or "/locations/global/" in key:
        return key
    location = sides.destination.location.lower()
    # Cloud KMS calls the EU multi-region "europe".
    location = "europe" if location == "eu" else location
    return re.sub("/locations/[^/]+/", f"/locations/{location}/", key)


def map_tags(
    settings: Settings, sides: Sides, fields: Fields, destination: Fields
) -> tuple[list[Json], list[str]]:
    """Return the fields with the destination's tags, and a warning for each tag that is lost."""
    spec = settings.spec
    default = "strip" if sides.crosses else "keep"
    policy = spec.on_unmapped_tag or ("fail" if spec.policy_tags else default)
    existing = {folded(path): tag for path, tag in policy_tags(destination).items()}
    unmapped: list[str] = []
    warnings: list[str] = []

    def retag(path: Path, field: Json) -> Json:
        tag, column = policy_tag(field), ".".join(path)
        if tag is None:
            if folded(path) in existing:
                warnings.append(f"column {column} loses its policy tag, as the source has none")
            return field
        if tag in spec.policy_tags or policy == "keep":
            return _tagged(field, spec.policy_tags.get(tag, tag))
        unmapped.append(f"{column} ({tag})")
        # A tag that someone set at the destination is kept in place of the unmapped one.
        if folded(path) in existing:
            return _tagged(field, existing[folded(path)])
        warnings.append(
            f"column {column} arrives without its policy tag; map it with --policy-tag {tag}=TAG"
        )
        return without(field, "policyTags")

    mapped = map_fields(fields, retag)
    if unmapped and policy == "fail":
        raise UnsyncableError(
            "unmapped-tag",
            f"no mapping for the policy tag of {', '.join(unmapped)}; "
            "add --policy-tag SRC=DST, or give --on-unmapped-tag strip",
        )
    return mapped, warnings


def keeping_tags(resource: Json, destination: Fields) -> Json:
    """Return `resource` with the tags of `destination` on those of its columns that have none."""
    existing = {folded(path): tag for path, tag in policy_tags(destination).items()}

    def retag(path: Path, field: Json) -> Json:
        tag = policy_tag(field) or existing.get(folded(path))
        return _tagged(field, tag) if tag else field

    if not existing:
        return resource
    return resource | {"schema": {"fields": map_fields(fields_of(resource), retag)}}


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


def check_may_write_unseen(policies: Sequence[RowPolicy], destination: Object) -> None:
    """Refuse to write protected rows into a table that cannot be seen to protect them."""
    if policies and destination.row_policies is None:
        raise UnsyncableError(
            "row-policy",
            f"its source has row policies, and those of {destination.name} could not be read; "
            f"grant BigQuery Data Owner on {destination.name.parent}",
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
    """An external table has rows from the moment it exists, so no row policy can come first."""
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
    builder: PlanBuilder, settings: Settings, desired: Sequence[RowPolicy], destination: Object
) -> tuple[RowPolicy, ...]:
    """Return the source's policies, and the destination's own unless `--access mirror`."""
    if destination.row_policies is None:
        if desired:
            builder.warn("its row policies could not be read, so they may differ from the source's")
        return ()
    if desired and settings.spec.access == "mirror":
        return tuple(desired)
    names = {policy.name for policy in desired}
    own = [policy for policy in destination.row_policies if policy.name not in names]
    own, left_out = without_deleted_grantees(own)
    builder.warn(*left_out)
    if own:
        listed = ", ".join(policy.name for policy in own)
        builder.warn(f"it keeps row policies that the source does not have: {listed}")
    return (*desired, *own)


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
    """A property that bqsync does not know may be one that protects the column."""
    for table in match.objects:
        if unknown := unknown_properties(table.fields):
            reason = f"{table.name} has what bqsync cannot carry safely: {'; '.join(unknown)}"
            raise UnsyncableError("unknown-property", reason)


def _tagged(field: Json, tag: str) -> Json:
    return field | {"policyTags": {"names": [tag]}}
