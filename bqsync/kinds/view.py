"""Views: objects that have a query and no rows of their own."""

from dataclasses import dataclass, replace

from bqsync.compare import diff
from bqsync.model import actions
from bqsync.model.matches import Match
from bqsync.model.objects import Kind, Object
from bqsync.model.plan import Risk, State
from bqsync.model.schema import Json, without
from bqsync.model.source import Source
from bqsync.planning import guards
from bqsync.planning.builder import PlanBuilder
from bqsync.planning.context import Context
from bqsync.planning.desired import Desired
from bqsync.planning.security import resource_tags
from bqsync.planning.swaps import drop_of, restore_iam

_MISSING = "missing at the destination"
_SAVED_AGAIN = "the source was saved again, with other columns"


@dataclass(frozen=True, kw_only=True)
class DefinitionPlanner:
    """Adds the steps of one object that has a definition and no rows of its own."""

    context: Context
    match: Match
    source: Source
    desired: Desired
    builder: PlanBuilder

    def plan_view(self, replaced_base: str | None) -> None:
        """Plan a view or external table. `replaced_base` names a newer table that it reads."""
        builder, destination, kind = self.builder, self.match.destination, self.source.kind
        resource = self.desired.resource
        if destination is None:
            create = actions.CreateTable(self.match.destination_name, kind, resource)
            builder.then("create", create, _MISSING, Risk.ADD)
            builder.conclude(State.CREATED, _MISSING)
            return
        existing = destination.resource
        reasons = diff.replacement_reasons(kind, destination=existing, desired=resource)
        reason = (
            f"it was a {destination.kind}" if destination.kind is not kind else next(reasons, None)
        )
        if reason is None and replaced_base and kind is Kind.MATERIALIZED_VIEW:
            reason = f"its base table {replaced_base} was replaced"
        stale = diff.is_stale_view(source=self.source, destination=destination)
        if reason is None and stale and diff.explicit_names(resource):
            reason = _SAVED_AGAIN
        if reason:
            self._replace(destination, reason)
        elif (patch := diff.table_patch(kind, destination=existing, desired=resource)) or stale:
            reason = f"{diff.describe(patch)} changed"
            if stale and "view" not in patch:
                patch, reason = without(patch, "schema") | {"view": resource["view"]}, _SAVED_AGAIN
            update = actions.UpdateTable(destination.name, kind, resource, patch, existing)
            builder.then("patch", update, reason, Risk.OVERWRITE)
            builder.conclude(State.UPDATED, reason, sql=self._changed_sql(destination))

    def plan_stub(self) -> None:
        """Create a procedure unchecked: those that call each other must all exist first."""
        if self.match.destination is None:
            stub = self.desired.resource | {"strictMode": False}
            put = actions.PutRoutine(self.match.destination_name, stub, exists=False)
            self.builder.then("declare", put, "it is recursive", Risk.ADD)

    def plan_routine(self) -> None:
        builder, destination, resource = self.builder, self.match.destination, self.desired.resource
        builder.warn(*self.desired.hazards)
        put = actions.PutRoutine(
            self.match.destination_name, resource, exists=bool(destination or builder.steps)
        )
        if destination is None:
            if not builder.steps or resource.get("strictMode", True):
                builder.then("create", put, _MISSING, Risk.ADD)
            builder.conclude(State.CREATED, _MISSING)
        elif changed := diff.routine_differences(
            destination=destination.resource, desired=resource
        ):
            reason = f"{', '.join(changed).replace('definitionBody', 'definition')} changed"
            retyped = "routineType" in changed
            if retyped:
                builder.then("drop old", drop_of(destination), reason, Risk.DESTROY)
            builder.then("update", replace(put, exists=not retyped), reason, Risk.OVERWRITE)
            state = State.REPLACED if retyped else State.UPDATED
            builder.conclude(state, reason, sql=self._changed_sql(destination))

    def _replace(self, destination: Object, reason: str) -> None:
        """Drop and recreate. A view cannot be swapped in, so a trial first shows that it works."""
        builder, kind = self.builder, self.source.kind
        resource = self.desired.resource | resource_tags(destination)
        guards.check_replacement(self.context.settings, self.source, destination, reason)
        name = self.match.destination_name
        trial = self.context.run.staging(name, "trial")
        attempt = actions.CreateTable(trial, kind, _without_refresh(resource), staging=True)
        builder.then("try", attempt, "the old one stays unless the new one can be made", Risk.ADD)
        keep = actions.MarkReady(staging=trial, replaces=destination.name, kind=kind)
        builder.then("keep IAM", keep, "dropping it removes its IAM policy", Risk.ADD)
        builder.then("drop old", drop_of(destination), reason, Risk.DESTROY)
        builder.then("create", actions.CreateTable(name, kind, resource), reason, Risk.ADD)
        restore_iam(builder, trial, kind, name)
        builder.conclude(State.REPLACED, reason, sql=self._changed_sql(destination))

    def _changed_sql(self, destination: Object) -> tuple[str, str] | None:
        old, new = (
            diff.definition_sql(destination.resource),
            diff.definition_sql(self.desired.resource),
        )
        return (old, new) if old != new else None


def _without_refresh(resource: Json) -> Json:
    """A trial must not start a refresh, which is billed."""
    trial = without(resource, "expirationTime")
    if "materializedView" in trial:
        trial["materializedView"] = trial["materializedView"] | {"enableRefresh": False}
    return trial
