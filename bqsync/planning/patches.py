"""The patches before and after a table's rows are written."""

from dataclasses import dataclass

from bqsync.compare import diff
from bqsync.model import actions
from bqsync.model.matches import Match
from bqsync.model.objects import Kind, Object
from bqsync.model.plan import Risk, SourceAsPlanned
from bqsync.model.schema import Json, policy_tags
from bqsync.planning.builder import PlanBuilder
from bqsync.read.resources import fields_of
from bqsync.state.labels import leftover_labels


@dataclass(frozen=True)
class Patches:
    """Adds the steps that patch one table towards `resource`, from the state `before`."""

    builder: PlanBuilder
    match: Match

    def before_rows(self, destination: Object, resource: Json) -> None:
        """Add new columns, tags and keys before the rows that need them."""
        if patch := diff.table_patch(
            Kind.TABLE, destination=destination.resource, desired=resource
        ):
            update = self._update(resource, patch, destination.resource)
            self.builder.then(
                "patch", update, *_reason_and_risk(patch), precondition=self._assumed(update)
            )

    def after_replacement(self, resource: Json, *, keeps_labels: bool = False) -> None:
        """Undo what cannot wait for the end: an inherited expiry, and the loss of kept labels."""
        expires = self.match.sides.destination.get("defaultTableExpirationMs")
        if expires or keeps_labels:
            reason = "the dataset's default expiry must not apply" if expires else "it keeps labels"
            self.builder.then("restore", self._update(resource, {}, {}), reason, Risk.ADD)

    def without_rows(self, resource: Json, before: Json) -> None:
        """Patch what differs, for a table whose rows stay as they are."""
        assert self.match.destination
        patch = diff.table_patch(Kind.TABLE, destination=before, desired=resource)
        if patch or leftover_labels(self.match.destination.resource):
            update = self._update(resource, patch, before)
            self.builder.then(
                "finish", update, *_reason_and_risk(patch), precondition=self._assumed(update)
            )

    def after_rows(self, resource: Json, before: Json | None) -> None:
        """Restore what the jobs reset. A new table has no `before`."""
        patch = diff.table_patch(Kind.TABLE, destination=before, desired=resource) if before else {}
        update = self._update(resource, patch, before or {})
        self.builder.finish(update, *_reason_and_risk(patch), precondition=self._assumed(update))

    def _assumed(self, update: actions.UpdateTable) -> SourceAsPlanned | None:
        """Return the check of the source that a patch needs if it removes or replaces a tag."""
        old, new = (policy_tags(fields_of(table)) for table in (update.before, update.resource))
        source = self.match.source
        return SourceAsPlanned(planned=source) if source and old.items() - new.items() else None

    def _update(self, resource: Json, patch: Json, before: Json) -> actions.UpdateTable:
        name = self.match.destination_name
        return actions.UpdateTable(name, Kind.TABLE, resource, patch, before if patch else {})


def _reason_and_risk(patch: Json) -> tuple[str, Risk]:
    if patch:
        return f"{diff.describe(patch)} changed", Risk.OVERWRITE
    return "its settings must be as planned", Risk.ADD
