"""The IAM grants of one object, and the protection that a plan gives or tightens."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from bqsync.compare.scans import is_protected
from bqsync.config.settings import Settings
from bqsync.kinds import handler
from bqsync.model.actions import ChangeGrants
from bqsync.model.matches import Match
from bqsync.model.objects import Grant, Kind, Object
from bqsync.model.plan import MOVING, Outcome, Risk, SourceAsPlanned, State, UnsyncableError
from bqsync.planning import security
from bqsync.planning.access import PUBLIC, is_caller, is_public, why_not_granted
from bqsync.planning.builder import ObjectPlan, PlanBuilder
from bqsync.planning.context import Context
from bqsync.planning.desired import Desired
from bqsync.planning.given import GRANT, KEY, UNKEYED, Given, given_after, item
from bqsync.planning.patches import Patches
from bqsync.read.resources import normal_table


def note_given(builder: PlanBuilder, context: Context, match: Match, desired: Desired) -> None:
    """Note what bqsync will have given an object that is synced."""
    assert match.source
    settings, old = context.settings, match.destination
    given, grants = Given.of(settings, match), GrantDifference.of(settings, match)
    result = Object(
        match.destination_name,
        match.kind,
        desired.resource,
        row_policies=security.row_policies_to_keep(given, desired.row_policies, old),
        grants=grants.missing.union(old.grants if old else ()) - grants.extra,
    )
    offered = desired.offered | {item(GRANT, grant) for grant in match.source.grants}
    items = given_after(settings, match, result, offered)
    is_made = builder.build().outcome.state in (State.CREATED, State.REPLACED)
    is_unkeyed = is_made or UNKEYED in given.items
    if match.kind is Kind.TABLE and is_unkeyed and (not desired.key or desired.has_forced_key):
        items |= {UNKEYED}
    builder.note(given=items)


def tightened(context: Context, plan: ObjectPlan, needs: tuple[str, ...]) -> ObjectPlan:
    """Give a held or refused object the source's tags, row policies and revocations.

    No tag is removed, since the old rows stay.
    """
    match, settings = plan.match, context.settings
    if not (match and match.source and match.destination):
        return plan
    source, old = match.source, match.destination
    plan = replace(plan, is_exposed=bool(is_protected(match) or match.problem))
    if match.problem or context.saved is not None:
        return plan
    builder = PlanBuilder(plan, needs)
    result = replace(old, grants=old.grants - GrantDifference.of(settings, match).extra)
    offered = frozenset(item(GRANT, grant) for grant in source.grants)
    plan_revocations(builder, settings, match)
    if source.kind is old.kind is Kind.TABLE:
        builder.warn(*_key_warnings(settings, match, source, old))
    if source.kind is old.kind is Kind.TABLE and old.row_policies is not None:
        with suppress(UnsyncableError):
            desired = context.translator.desired(match, source)
            given, offered = Given.of(settings, match), offered | desired.offered
            resource = security.with_tags(normal_table(old.resource), desired.fields)
            Patches(builder, match).before_rows(old, resource)
            policies = security.row_policies_to_keep(given, desired.row_policies, old)
            assumed = SourceAsPlanned(planned=source)
            security.put_row_policies(builder, old.name, policies, old.row_policies, assumed)
            result = replace(result, resource=resource, row_policies=policies)
            builder.note(is_exposed=bool(desired.conflicts))
    if builder.steps:
        builder.warn(
            "its rows and SQL stay as they are, but its tags and access follow the source's"
        )
        builder.note(is_held=True, given=given_after(settings, match, result, offered))
    return replace(builder.build(), ready=())


def _key_warnings(settings: Settings, match: Match, source: Object, old: Object) -> Iterator[str]:
    key = security.destination_key(settings, match.sides, source.key)
    may_change = not old.key or Given.of(settings, match).may_remove(KEY, old.key)
    if source.key and key != old.key and may_change:
        yield f"it is not encrypted with {key}, and stays so until it is synced"


@dataclass(frozen=True, kw_only=True)
class GrantDifference:
    """The grants that a copy lacks, those that it must lose, and why others are left out."""

    missing: frozenset[Grant]
    extra: frozenset[Grant]
    warnings: tuple[str, ...]

    @classmethod
    def of(cls, settings: Settings, match: Match) -> Self:
        source, existing = (
            o.grants if o else frozenset[Grant]() for o in (match.source, match.destination)
        )
        left_out = {
            g: why for g in sorted(source - existing) if (why := _why_not(settings, match, g))
        }
        given, caller = Given.of(settings, match), match.sides.destination.caller
        extra = (g for g in existing - source if given.may_remove(GRANT, g))
        return cls(
            missing=source.difference(existing, left_out),
            extra=frozenset(g for g in extra if not is_caller(g.member, caller)),
            warnings=tuple(dict.fromkeys(left_out.values())),
        )


def plan_revocations(builder: PlanBuilder, settings: Settings, match: Match) -> None:
    """Revoke first, so that no new row reaches a reader whom the source has shut out."""
    if extra := GrantDifference.of(settings, match).extra:
        change = ChangeGrants(match.destination_name, match.kind, remove=(*sorted(extra),))
        builder.then("revoke grants", change, "grants changed", Risk.DESTROY, conditional=False)


def plan_grants(builder: PlanBuilder, settings: Settings, match: Match) -> None:
    """Grant last, so that no one reads a table before it is protected."""
    found = GrantDifference.of(settings, match)
    if set(builder.build().outcome.partitions.values()).intersection(MOVING):
        _check_private(settings, match, found.extra)
    builder.warn(*found.warnings)
    add, replaced = found.missing, builder.build().outcome.state is State.REPLACED
    if replaced and match.kind is Kind.ROUTINE and match.destination:
        # A replaced table or view gets its old grants back by other steps.
        add |= match.destination.grants - found.extra
    if add:
        change = ChangeGrants(match.destination_name, match.kind, (*sorted(add),))
        builder.add("grants", change, "grants changed", Risk.ADD, conditional=False)
    if add or found.extra:
        builder.note_change("grants changed")


def _check_private(settings: Settings, match: Match, revoked: frozenset[Grant]) -> None:
    """Refuse to put private rows into a table that has a public grant, and will keep it."""
    source, copy = match.source, match.destination
    if settings.allow_public_access or not (source and copy) or is_public(match.sides.source):
        return
    public = sorted(grant for grant in copy.grants - revoked if grant.member in PUBLIC)
    if public and not any(grant.member in PUBLIC for grant in source.grants):
        raise UnsyncableError(
            "public",
            f"it is open to {public[0].member}, and {source.name} is not; revoke that, or give "
            "--allow-public-access",
        )


def grants_left_out(settings: Settings, outcomes: Iterable[Outcome]) -> Iterator[str]:
    """Say once that a run creates objects without their grants. Finding any costs calls."""
    created = {outcome.subject.kind for outcome in outcomes if outcome.state is State.CREATED}
    has_grants = any(handler(kind).has_grants for kind in created - {Kind.DATASET})
    if has_grants and not settings.table_access and settings.access != "none":
        yield "Grants on single tables, views and routines are copied only with --table-access."


def _why_not(settings: Settings, match: Match, grant: Grant) -> str | None:
    project = match.destination_name.parent.project
    if grant.role.startswith("projects/") and grant.role.split("/")[1] != project:
        return f"{grant.role} is another project's custom role, so its grants are not copied"
    return why_not_granted(settings, grant.member)
