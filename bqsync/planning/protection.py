"""Note the protection that a plan gives an object, and tighten that of one which is given up."""

from contextlib import suppress
from dataclasses import replace

from bqsync.compare.resources import normal_table
from bqsync.compare.scans import is_protected
from bqsync.model.matches import Match
from bqsync.model.objects import Kind, Object
from bqsync.model.plan import State, UnsyncableError
from bqsync.model.preconditions import SourceAsPlanned
from bqsync.planning import security
from bqsync.planning.builder import ObjectPlan, PlanBuilder
from bqsync.planning.context import Context
from bqsync.planning.desired import Desired
from bqsync.planning.given import GRANT, UNKEYED, Given, given_after, item
from bqsync.planning.grants import GrantDifference, plan_revocations
from bqsync.planning.patches import Patches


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
        builder.warn("its rows and SQL stay as they are, but its protection follows the source's")
        builder.note(is_held=True, given=given_after(settings, match, result, offered))
    return replace(builder.build(), ready=())
