"""`--keep-labels`: the labels that belong to the destination, and that no sync changes.

A truncating copy may remove a table's labels. An empty staging table therefore holds the kept ones
until they are back, so that a run that is killed in between loses none.
"""

from collections.abc import Mapping

from bqsync.config.settings import Settings
from bqsync.model import actions
from bqsync.model.matches import Match
from bqsync.model.names import ObjectName
from bqsync.model.objects import Kind, Object
from bqsync.model.plan import Risk
from bqsync.model.schema import Json, without
from bqsync.model.scratch import RunId
from bqsync.planning.builder import PlanBuilder
from bqsync.state.labels import users_labels


def kept(settings: Settings, labels: Mapping[str, str] | None) -> dict[str, str]:
    patterns = settings.keep_labels
    return {k: v for k, v in users_labels(labels).items() if any(p.search(k) for p in patterns)}


def copied(settings: Settings, labels: Mapping[str, str] | None) -> dict[str, str]:
    """Return those of a source's labels that go to the destination."""
    return without(users_labels(labels), *kept(settings, labels))


def with_kept_labels(settings: Settings, match: Match, resource: Json) -> Json:
    """Return the resource with the destination's kept labels in place of the source's."""
    if not settings.keep_labels:
        return resource
    labels = copied(settings, resource.get("labels")) | kept(settings, _own_labels(match))
    return without(resource, "labels") | ({"labels": labels} if labels else {})


def hold(builder: PlanBuilder, run: RunId, table: ObjectName, labels: Json) -> ObjectName:
    """Add the step that puts the labels on a staging table, and return that table."""
    holder, resource = run.staging(table, "labels"), {"friendlyName": table.name, "labels": labels}
    create = actions.CreateTable(holder, Kind.TABLE, resource, staging=True)
    builder.then("hold labels", create, "a copy job may remove its labels", Risk.ADD)
    return holder


def release(builder: PlanBuilder, holder: ObjectName) -> None:
    """Drop a holder, but only if the steps so far have put its labels back."""
    drop, reason = actions.DropStaging(holder), "its labels are back"
    builder.add(f"drop {holder.name}", drop, reason, Risk.ADD, tidy=True)


def is_holder(staging: Object) -> bool:
    return _is_for(staging, staging.name.parent.child(staging.resource.get("friendlyName", "")))


def left_holders(match: Match) -> list[Object]:
    """Return the holders that earlier runs left for this table, the oldest first."""
    return [s for s in match.sides.destination.staging if _is_for(s, match.destination_name)]


def _own_labels(match: Match) -> Mapping[str, str]:
    table = match.destination
    # A view's labels are on its trial from when it is dropped until it is created again.
    staging = match.sides.destination.staging
    trials = [s for s in staging if not table and _is_for(s, match.destination_name, "trial")]
    found = [*left_holders(match), *trials]
    return (found[-1].labels if found else {}) | (table.labels if table else {})


def _is_for(staging: Object, table: ObjectName, purpose: str = "labels") -> bool:
    run = RunId.of_staging(staging.name.name)
    return run is not None and run.staging(table, purpose) == staging.name
