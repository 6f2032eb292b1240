"""Views: objects that have a query and no rows of their own."""

from bqsync.compare import diff
from bqsync.kinds import Handler
from bqsync.kinds.table import MINOR, minor_in, patch_to
from bqsync.model import actions
from bqsync.model.matches import Match
from bqsync.model.objects import Object
from bqsync.model.plan import Risk, State
from bqsync.model.schema import Json, without
from bqsync.model.source import Source
from bqsync.planning import guards
from bqsync.planning.builder import PlanBuilder
from bqsync.planning.context import ObjectSync
from bqsync.planning.desired import Desired, Translator, rewrite_warnings
from bqsync.planning.kept_labels import with_kept_labels
from bqsync.planning.security import resource_tags
from bqsync.planning.swaps import drop_of, restore_iam
from bqsync.read.resources import normal_table

NO_COPY = "missing at the destination"
_SAVED_AGAIN = "the source was saved again, with other columns"


class Views(Handler):
    # The key of the resource that holds the query.
    section = "view"
    # Whether it must be made again once a table under it has been replaced.
    follows_base_table = False

    def desired(self, translator: Translator, match: Match, source: Source) -> Desired:
        resource = with_kept_labels(translator.settings, match, normal_table(source.resource))
        view = resource[self.section]
        legacy = view.get("useLegacySql", False)
        new, _ = translator.checked(match.sides, view["query"], legacy=legacy, qualify=False)
        # A materialized view takes the key of its base table.
        resource = without(resource, "encryptionConfiguration")
        resource[self.section] = view | {"query": new.sql}
        return Desired(resource, (), new.references, tuple(rewrite_warnings(match.sides, new)))

    def plan(self, builder: PlanBuilder, sync: ObjectSync) -> None:
        destination, kind = sync.match.destination, sync.source.kind
        resource = sync.desired.resource
        if destination is None:
            create = actions.CreateTable(sync.match.destination_name, kind, resource)
            builder.then("create", create, NO_COPY, Risk.ADD)
            builder.conclude(State.CREATED, NO_COPY)
            return
        existing = destination.resource
        reasons = diff.replacement_reasons(kind, destination=existing, desired=resource)
        reason = (
            f"it was a {destination.kind}" if destination.kind is not kind else next(reasons, None)
        )
        if reason is None and sync.newer_base and self.follows_base_table:
            reason = f"its base table {sync.newer_base} was replaced"
        stale = diff.is_stale_view(source=sync.source, destination=destination)
        if reason is None and stale and diff.explicit_names(resource):
            reason = _SAVED_AGAIN
        if reason:
            self._replace(builder, sync, destination, reason)
        elif (patch := diff.table_patch(kind, destination=existing, desired=resource)) or stale:
            reason = f"{diff.describe(patch)} changed"
            if stale and "view" not in patch:
                patch, reason = without(patch, "schema") | {"view": resource["view"]}, _SAVED_AGAIN
            update = actions.UpdateTable(destination.name, kind, resource, patch, existing)
            builder.then("patch", update, reason, Risk.OVERWRITE)
            builder.conclude(State.UPDATED, reason, sql=changed_sql(sync))

    def differences(self, source: Source, destination: Object, desired: Desired) -> list[str]:
        patch = without(patch_to(destination, desired), "schema", "encryptionConfiguration", *MINOR)
        existing, wanted = destination.resource, desired.resource
        if any(diff.replacement_reasons(destination.kind, destination=existing, desired=wanted)):
            return ["its definition differs"]
        if not patch and diff.is_stale_view(source=source, destination=destination):
            return ["its columns differ, as the source was saved again"]
        return [f"its {diff.describe({key: None})} differs" for key in patch]

    def minor_differences(self, destination: Object, desired: Desired) -> str:
        return minor_in(patch_to(destination, desired))

    def _replace(
        self, builder: PlanBuilder, sync: ObjectSync, destination: Object, reason: str
    ) -> None:
        """Drop and recreate. A view cannot be swapped in, so a trial first shows that it works."""
        kind = sync.source.kind
        resource = sync.desired.resource | resource_tags(destination)
        guards.check_replacement(sync.context.settings, sync.source, destination, reason)
        name = sync.match.destination_name
        trial = sync.context.run.staging(name, "trial")
        attempt = actions.CreateTable(trial, kind, _without_refresh(resource), staging=True)
        builder.then("try", attempt, "the old one stays unless the new one can be made", Risk.ADD)
        keep = actions.MarkReady(staging=trial, replaces=destination.name, kind=kind)
        builder.then("keep IAM", keep, "dropping it removes its IAM policy", Risk.ADD)
        builder.then("drop old", drop_of(destination), reason, Risk.DESTROY)
        builder.then("create", actions.CreateTable(name, kind, resource), reason, Risk.ADD)
        restore_iam(builder, trial, kind, name)
        builder.conclude(State.REPLACED, reason, sql=changed_sql(sync))


HANDLER = Views()


def changed_sql(sync: ObjectSync) -> tuple[str, str] | None:
    """Return the SQL of an existing copy before and after, if it changes."""
    assert sync.match.destination
    old, new = (diff.definition_sql(o.resource) for o in (sync.match.destination, sync.desired))
    return (old, new) if old != new else None


def _without_refresh(resource: Json) -> Json:
    """Return the resource of a trial, which must not start a billed refresh."""
    trial = without(resource, "expirationTime")
    if "materializedView" in trial:
        trial["materializedView"] = trial["materializedView"] | {"enableRefresh": False}
    return trial
