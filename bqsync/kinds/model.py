"""BigQuery ML models. The API shows how one was trained, and a copy job carries its weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from bqsync.compare import diff
from bqsync.config.settings import Settings
from bqsync.errors import BqsyncError
from bqsync.kinds import Handler
from bqsync.kinds.view import NO_COPY
from bqsync.model.actions import Ddl, Gap, OwnAction, Piece
from bqsync.model.ledger import definition_digest
from bqsync.model.matches import Match
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind, Object
from bqsync.model.plan import Risk, State, UnsyncableError, skipped
from bqsync.model.schema import Json, merge_patch
from bqsync.model.source import Source
from bqsync.planning.builder import PlanBuilder
from bqsync.planning.context import ObjectSync
from bqsync.planning.desired import Desired, Translator
from bqsync.planning.kept_labels import with_kept_labels
from bqsync.session.jobs import JobOrder
from bqsync.session.scheduler import Work
from bqsync.session.session import Session

_CONTENT = ("modelType", "trainingRuns", "featureColumns", "labelColumns", "remoteModelInfo")
_DESCRIPTIVE = ("description", "friendlyName", "expirationTime", "labels")


@dataclass(frozen=True, kw_only=True, slots=True)
class CopyModel(OwnAction):
    """A copy job that creates or replaces `model`."""

    source: ObjectName
    model: ObjectName
    location: str
    starts_job: ClassVar[bool] = True

    def describe(self) -> tuple[str, str]:
        return "copy", "copy the model"

    def perform(self, session: Session, step: str) -> Work[None]:
        # A copy job names a model as it would a table.
        settings = {
            "sourceTables": [self.source.reference()],
            "destinationTable": self.model.reference(),
            "writeDisposition": "WRITE_TRUNCATE",
        }
        order = JobOrder(step=step, dataset=self.model.parent, location=self.location)
        yield from session.jobs.job(order, lambda _: {"copy": settings})

    def sql(self, *, repeatable: bool) -> Ddl:
        return [Gap(f"copy job from the model {self.source} to {self.model}")]


@dataclass(frozen=True, slots=True)
class UpdateModel(OwnAction):
    """Re-read a model, and patch its description, expiry and labels to those of `resource`."""

    model: ObjectName
    resource: Json

    def describe(self) -> tuple[str, str]:
        return "update", "set its description, expiry and labels"

    def perform(self, session: Session, step: str) -> None:
        catalog = session.connection.catalog
        if (model := catalog.model(self.model)) is None:
            raise BqsyncError(f"{self.model} was dropped during the run; run again")
        if patch := _model_patch(destination=model, desired=self.resource):
            catalog.patch_model(self.model, patch)


class Models(Handler):
    has_grants = False
    is_named_if_skipped = True
    caveat = "models are compared by their training and their times, not by their weights"

    def listing(self, session: Session, dataset: DatasetName) -> Iterator[Object]:
        for entry in session.connection.catalog.models(dataset):
            yield Object(dataset.child(entry["modelReference"]["modelId"]), Kind.MODEL, entry)

    def get(self, session: Session, name: ObjectName) -> Json | None:
        return session.connection.catalog.model(name)

    def desired(self, translator: Translator, match: Match, source: Source) -> Desired:
        if not translator.settings.copies(Kind.MODEL):
            raise skipped("unsupported", "models are not synced unless --copy-types names MODEL")
        translator.check_columns(match, source)
        return Desired(
            with_kept_labels(translator.settings, match, _descriptive(source.resource)),
            digest=definition_digest(source),
            # A model that was trained again has the same description, but is another model.
            identity={"creationTime": source.created_ms},
        )

    def plan(self, builder: PlanBuilder, sync: ObjectSync) -> None:
        match, source, desired = sync.match, sync.source, sync.desired.resource
        old, name = match.destination, match.destination_name
        update = UpdateModel(name, desired)
        if reason := _why_outdated(source=source, destination=old) if old else NO_COPY:
            _check_copy(sync.context.settings, match, source)
            copy = CopyModel(source=source.name, model=name, location=match.sides.source.location)
            builder.then("copy", copy, reason, Risk.OVERWRITE if old else Risk.ADD)
            builder.then("finish", update, "a copy job may not carry its labels", Risk.ADD)
            builder.conclude(State.REPLACED if old else State.CREATED, reason)
        elif old and (patch := _model_patch(destination=old.resource, desired=desired)):
            reason = f"{diff.describe(patch)} changed"
            builder.then("patch", update, reason, Risk.OVERWRITE)
            builder.conclude(State.UPDATED, reason)

    def differences(self, source: Source, destination: Object, desired: Desired) -> list[str]:
        return [*filter(None, [_why_outdated(source=source, destination=destination)])]

    def delete(self, session: Session, piece: Piece) -> None:
        session.connection.catalog.delete_model(piece.table)


HANDLER = Models()


def _why_outdated(*, source: Source, destination: Object) -> str | None:
    if any(source.resource.get(key) != destination.resource.get(key) for key in _CONTENT):
        return "its training differs"
    return "the source's is newer" if source.modified_ms > destination.modified_ms else None


def _descriptive(model: Json) -> Json:
    """Return the properties that a patch can set."""
    return {key: model[key] for key in _DESCRIPTIVE if model.get(key)}


def _model_patch(*, destination: Json, desired: Json) -> Json:
    # A null for all the labels is not sure to remove them, so each is named.
    unlabelled: Json = {"labels": {}}
    return merge_patch(unlabelled | _descriptive(destination), unlabelled | desired)


def _check_copy(settings: Settings, match: Match, source: Source) -> None:
    if settings.two_identities:
        reason = "only a copy job can carry a model, and that needs one identity for both sides"
        raise skipped("unsupported", reason)
    if source.key and not match.sides.destination.default_key:
        raise UnsyncableError(
            "unsupported",
            "it is encrypted, and a model's copy job cannot name a key; "
            f"give {match.sides.destination.name} a default key",
        )
