"""`--table-access`: the IAM grants of one table, view or routine."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from bqsync.config.settings import Settings
from bqsync.model.actions import ChangeGrants
from bqsync.model.matches import Match
from bqsync.model.objects import Grant, Kind
from bqsync.model.plan import Outcome, Risk, State
from bqsync.planning.access import is_caller, why_not_granted
from bqsync.planning.builder import PlanBuilder
from bqsync.planning.given import GRANT, Given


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


def grants_left_out(settings: Settings, outcomes: Iterable[Outcome]) -> Iterator[str]:
    """Say once that a run creates objects without their grants. Finding any costs calls."""
    created = {outcome.subject.kind for outcome in outcomes if outcome.state is State.CREATED}
    spec = settings.spec
    if created - {Kind.DATASET, Kind.MODEL} and not spec.table_access and spec.access != "none":
        yield "Grants on single tables, views and routines are copied only with --table-access."


def _why_not(settings: Settings, match: Match, grant: Grant) -> str | None:
    project = match.destination_name.parent.project
    if grant.role.startswith("projects/") and grant.role.split("/")[1] != project:
        return f"{grant.role} is another project's custom role, so its grants are not copied"
    return why_not_granted(settings, grant.member)
