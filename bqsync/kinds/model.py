"""BigQuery ML models. The API shows how one was trained, and a copy job carries its weights."""

from bqsync.compare import diff
from bqsync.config.settings import Settings
from bqsync.errors import BqsyncError
from bqsync.gcp.catalog import Catalog
from bqsync.model import actions
from bqsync.model.actions import CopyModel, UpdateModel
from bqsync.model.matches import Match
from bqsync.model.objects import Object
from bqsync.model.plan import Risk, State, UnsyncableError
from bqsync.model.schema import Json, merge_patch
from bqsync.model.source import Source
from bqsync.planning.builder import PlanBuilder
from bqsync.session.jobs import JobOrder, JobRunner
from bqsync.session.scheduler import Work

_CONTENT = ("modelType", "trainingRuns", "featureColumns", "labelColumns", "remoteModelInfo")
_DESCRIPTIVE = ("description", "friendlyName", "expirationTime", "labels")


def why_outdated(*, source: Source, destination: Object) -> str | None:
    if any(source.resource.get(key) != destination.resource.get(key) for key in _CONTENT):
        return "its training differs"
    return "the source's is newer" if source.modified_ms > destination.modified_ms else None


def descriptive(model: Json) -> Json:
    """Return the properties that a patch can set."""
    return {key: model[key] for key in _DESCRIPTIVE if model.get(key)}


def model_patch(*, destination: Json, desired: Json) -> Json:
    # A null for all the labels is not sure to remove them, so each is named.
    unlabelled: Json = {"labels": {}}
    return merge_patch(unlabelled | descriptive(destination), unlabelled | desired)


def plan_model(builder: PlanBuilder, settings: Settings, match: Match, desired: Json) -> None:
    source, destination, name = match.source, match.destination, match.destination_name
    assert source
    update = actions.UpdateModel(name, desired)
    reason = (
        why_outdated(source=source, destination=destination)
        if destination
        else "missing at the destination"
    )
    if reason:
        _check_copy(settings, match, source)
        copy = actions.CopyModel(
            source=source.name, model=name, location=match.sides.source.location
        )
        builder.then("copy", copy, reason, Risk.OVERWRITE if destination else Risk.ADD)
        builder.then("finish", update, "a copy job may not carry its labels", Risk.ADD)
        builder.conclude(State.REPLACED if destination else State.CREATED, reason)
    elif destination and (patch := model_patch(destination=destination.resource, desired=desired)):
        reason = f"{diff.describe(patch)} changed"
        builder.then("patch", update, reason, Risk.OVERWRITE)
        builder.conclude(State.UPDATED, reason)


def _check_copy(settings: Settings, match: Match, source: Source) -> None:
    if settings.two_identities:
        reason = "only a copy job can carry a model, and that needs one identity for both sides"
        raise UnsyncableError("unsupported", reason, State.SKIPPED)
    if source.key and not match.sides.destination.default_key:
        raise UnsyncableError(
            "unsupported",
            "it is encrypted, and a model's copy job cannot name a key; "
            f"give {match.sides.destination.name} a default key",
        )


def copy_model(jobs: JobRunner, step: str, action: CopyModel) -> Work[None]:
    # A copy job names a model as it would a table.
    settings = {
        "sourceTables": [action.source.reference()],
        "destinationTable": action.model.reference(),
        "writeDisposition": "WRITE_TRUNCATE",
    }
    order = JobOrder(step=step, dataset=action.model.parent, location=action.location)
    yield from jobs.job(order, lambda _: {"copy": settings})


def update_model(catalog: Catalog, action: UpdateModel) -> None:
    model = catalog.model(action.model)
    if model is None:
        raise BqsyncError(f"{action.model} was dropped during the run; run again")
    if patch := model_patch(destination=model, desired=action.resource):
        catalog.patch_model(action.model, patch)
