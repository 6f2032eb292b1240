"""Scheduled queries. They lie in a project, so each is counted to the first paired dataset that it
writes to, or else reads. They have no labels, so a copy is known by its display name.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from bqsync.errors import BqsyncError, SqlError
from bqsync.gcp.transfers import Transfers
from bqsync.kinds import Handler
from bqsync.kinds.view import NO_COPY
from bqsync.model.actions import Ddl, Drop, Gap, OwnAction, Piece
from bqsync.model.ledger import definition_digest
from bqsync.model.matches import Match
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind, Object, key_of
from bqsync.model.plan import Risk, State, UnsyncableError
from bqsync.model.schema import Json, without
from bqsync.model.source import Source
from bqsync.planning import security
from bqsync.planning.builder import PlanBuilder
from bqsync.planning.context import ObjectSync
from bqsync.planning.desired import Desired, Translator, rewrite_warnings
from bqsync.session.session import Session
from bqsync.sql.rewrite import find_references

_OPTIONS, _MANUAL = "scheduleOptions", "disableAutoScheduling"
# The properties that are carried, and what each is called.
_WORDS = {
    "params": "query or its settings",
    "destinationDatasetId": "destination",
    "schedule": "schedule",
    _OPTIONS: "schedule options",
    "notificationPubsubTopic": "topic",
    "emailPreferences": "email settings",
    "encryptionConfiguration": "key",
}


@dataclass(frozen=True, kw_only=True, slots=True)
class CreateSchedule(OwnAction):
    """Create a scheduled query, disabled. If it `had_copy`, that may now name other datasets."""

    name: ObjectName
    location: str
    config: Json
    had_copy: bool

    def describe(self) -> tuple[str, str]:
        return "create", "create the scheduled query, disabled"

    def perform(self, session: Session, step: str) -> None:
        transfers, dataset, config = session.connection.transfers, self.name.parent, self.config
        paired = {end for p in session.settings.pairs for end in (p.source, p.destination)}

        def is_it(found: Json) -> bool:
            if found.get("displayName") != config["displayName"]:
                return False
            owner = owner_of(found, dataset.project, paired)
            if _body(found) != _body(config) and (
                owner == dataset or (self.had_copy and not owner)
            ):
                raise BqsyncError(f"{found['name']} has its display name; rename or delete that")
            return _body(found) == _body(config)

        create_disabled(transfers, dataset, self.location, config, is_it)


@dataclass(frozen=True, kw_only=True, slots=True)
class UpdateSchedule(OwnAction):
    """Re-read a scheduled query, and patch what differs from `config`."""

    name: ObjectName
    config: Json

    def describe(self) -> tuple[str, str]:
        return "update", "update the scheduled query"

    def perform(self, session: Session, step: str) -> None:
        if (found := HANDLER.get(session, self.name)) is None:
            raise BqsyncError(f"{self.name} was deleted during the run; run again")
        if keys := changed_keys(found, self.config):
            config = _keeping_state(found, self.config)
            session.connection.transfers.patch(self.name.parent, found["name"], config, keys)

    def overwrites(self, found: Object) -> bool:
        return True


class ScheduledQueries(Handler):
    has_grants = False

    def listing(self, session: Session, dataset: DatasetName) -> Iterator[Object]:
        pairs, transfers = session.settings.pairs, _transfers(session, dataset)
        sources, copies = {p.source for p in pairs}, {p.destination for p in pairs}
        resource = session.connection.catalog.dataset(dataset)
        projects = {name.project for name in (sources if dataset in sources else copies)}
        found = [
            (dataset.child(_escaped(config["displayName"])), _resource(config, project))
            for project in (sorted(projects) if resource else ())
            for config in transfers.queries(project, (resource or {})["location"])
            if owner_of(config, project, sources | copies) == dataset
        ]
        counts = Counter(name for name, _ in found)
        for name, config in found:
            transfers.seen[name] = config = config | {"namesakes": counts[name] - 1}
            yield Object(name, Kind.SCHEDULED_QUERY, config)

    def get(self, session: Session, name: ObjectName) -> Json | None:
        transfers = _transfers(session, name.parent)
        if (seen := transfers.seen.get(name)) and not seen["namesakes"]:
            config = transfers.query(seen["name"])
            if config and config["displayName"] == seen["displayName"]:
                return _resource(config, seen["projectId"])
        return next(
            (o.resource for o in self.listing(session, name.parent) if o.name == name), None
        )

    def desired(self, translator: Translator, match: Match, source: Source) -> Desired:
        for found in match.objects:
            if reason := _why_ambiguous(found):
                raise UnsyncableError("name-taken", reason)
        settings, sides, config = translator.settings, match.sides, _carried(source.resource)
        # Short names in its SQL are in the project that holds it.
        home = replace(sides.source.name, project=source.resource["projectId"])
        seen_from = replace(sides, source=replace(sides.source, name=home))
        params = config.get("params", {})
        new, hazards = translator.checked(seen_from, params.get("query", ""), writes=True)
        config["params"] = params | {"query": new.sql}
        if written := config.get("destinationDatasetId"):
            old, project = DatasetName(home.project, written), sides.destination.name.project
            mapped = settings.mapping.get(old)
            if mapped is None or mapped.project != project:
                raise UnsyncableError(
                    "unsafe-routine",
                    f"it writes to {old}, outside the destinations of its project; "
                    f"add --ref {old}={project}.DATASET",
                )
            config["destinationDatasetId"] = mapped.dataset
        # A key cannot be added later, so a dataset's default must not count as the query's own.
        if key := key_of(config):
            key = security.destination_key(settings, sides, key)
            config["encryptionConfiguration"] = {"kmsKeyName": key}
        body = {"definitionBody": _body(config)}
        return Desired(
            config,
            references=new.references,
            warnings=tuple(rewrite_warnings(sides, new)),
            hazards=hazards,
            digest=definition_digest(Object(match.destination_name, match.kind, body)),
        )

    def plan(self, builder: PlanBuilder, sync: ObjectSync) -> None:
        match, config = sync.match, sync.desired.resource
        old, name = match.destination, match.destination_name
        builder.warn(*sync.desired.hazards)
        if old is None:
            ledger = match.sides.destination.ledger
            stored = ledger.records.get((match.kind, name.name)) if ledger else None
            create = CreateSchedule(
                name=name,
                location=match.sides.destination.location,
                config=config,
                had_copy=bool(stored and (stored.copy or stored.intent)),
            )
            builder.then("create", create, NO_COPY, Risk.ADD)
            builder.conclude(State.CREATED, NO_COPY)
            builder.warn("it arrives disabled, and once enabled runs as the account that synced it")
        elif keys := changed_keys(old.resource, config):
            reason = f"{', '.join(_WORDS[key] for key in keys)} changed"
            builder.then("update", UpdateSchedule(name=name, config=config), reason, Risk.OVERWRITE)
            before, after = (c.get("params", {}).get("query", "") for c in (old.resource, config))
            builder.conclude(
                State.UPDATED, reason, sql=(before, after) if before != after else None
            )

    def differences(self, source: Source, destination: Object, desired: Desired) -> list[str]:
        keys = changed_keys(destination.resource, desired.resource)
        return [f"it differs in its {_WORDS[key]}" for key in keys]

    def why_kept(self, destination: Object) -> str | None:
        if not destination.resource.get("disabled"):
            return "the source lacks it, but it is enabled, so it is kept"
        return _why_ambiguous(destination)

    def delete(self, session: Session, piece: Piece) -> None:
        if found := self.get(session, piece.table):
            if reason := self.why_kept(Object(piece.table, Kind.SCHEDULED_QUERY, found)):
                raise BqsyncError(reason)
            session.connection.transfers.delete(piece.table.parent, found["name"])

    def drop_sql(self, action: Drop) -> Ddl:
        return [Gap(f"delete the scheduled query {action.piece.table}")]


HANDLER = ScheduledQueries()


def create_disabled(
    transfers: Transfers,
    dataset: DatasetName,
    location: str,
    config: Json,
    is_it: Callable[[Json], bool],
) -> None:
    """Create a query that does not run, unless one `is_it`, and only then set its schedule."""
    # That `disabled` alone prevents the first run is not documented.
    stopped = config | {"disabled": True, _OPTIONS: config.get(_OPTIONS, {}) | {_MANUAL: True}}
    made = transfers.create(dataset, location, stopped, is_it)
    if _is_manual(made):
        transfers.patch(dataset, made["name"], config | {"disabled": True}, ["disabled", _OPTIONS])


def datasets_of(config: Json, project: str) -> list[DatasetName]:
    """Return the datasets that a query of this project writes to, and then those that it reads."""
    written = config.get("destinationDatasetId")
    named = _named(config.get("params", {}).get("query", ""), project)
    return [*dict.fromkeys([*([DatasetName(project, written)] if written else []), *named])]


def owner_of(config: Json, project: str, paired: Collection[DatasetName]) -> DatasetName | None:
    return next((name for name in datasets_of(config, project) if name in paired), None)


@lru_cache(maxsize=4096)
def _named(sql: str, project: str) -> tuple[DatasetName, ...]:
    try:
        found = find_references(sql, default_project=project)
    except SqlError:
        # Any dotted word may be a dataset. The plan then says that the SQL cannot be read.
        paths = re.findall(r"(?:([\w-]+)`?\.`?)?(\w+)`?\.`?\w", sql)
        return tuple(DatasetName(owner or project, name) for owner, name in paths)
    return tuple(each.name.parent for each in sorted(found, key=lambda each: not each.is_target))


def _transfers(session: Session, dataset: DatasetName) -> Transfers:
    is_source = any(pair.source == dataset for pair in session.settings.pairs)
    return (session.connection.source if is_source else session.connection).transfers


def _escaped(display_name: str) -> str:
    """Return a display name as an object's name, in which some characters would be misread.

    >>> _escaped("Load v1.2: 5% ")
    'Load v1%2E2: 5%25%20'
    """
    return re.sub(r"[.`%*\x00-\x1f]|^[ _]| $", lambda c: f"%{ord(c[0]):02X}", display_name)


def _resource(config: Json, project: str) -> Json:
    """Add the project, which `name` has only by number, and the text that the ledger digests."""
    return config | {"projectId": project, "definitionBody": _body(config)}


def _body(config: Json) -> str:
    params = {key: value for key, value in config.get("params", {}).items() if value != ""}
    return json.dumps([params, config.get("destinationDatasetId") or None], sort_keys=True)


def _carried(config: Json) -> Json:
    """Return what a copy gets. The API has two forms of a schedule, and takes only one."""
    timed = config.get("scheduleOptionsV2", {}).get("timeBasedSchedule", {})
    options = config.get(_OPTIONS, {}) | without(timed, "schedule") | {_MANUAL: _is_manual(config)}
    normal = config | {
        "schedule": timed.get("schedule") or config.get("schedule"),
        _OPTIONS: {key: value for key, value in options.items() if value},
        "emailPreferences": {k: v for k, v in config.get("emailPreferences", {}).items() if v},
    }
    return {key: normal[key] for key in ("displayName", *_WORDS) if normal.get(key)}


def _is_manual(config: Json) -> bool:
    is_manual = "manualSchedule" in config.get("scheduleOptionsV2", {})
    return is_manual or bool(config.get(_OPTIONS, {}).get(_MANUAL))


def _keeping_state(destination: Json, desired: Json) -> Json:
    """Return `desired` without what would start or stop a copy that has been enabled."""
    if destination.get("disabled"):
        return desired
    own = _carried(destination)
    kept = (_OPTIONS, "schedule") if _is_manual(desired) else (_OPTIONS,)
    return without(desired, *kept) | {key: own[key] for key in kept if key in own}


def changed_keys(destination: Json, desired: Json) -> list[str]:
    """Return the properties of a copy that a sync would patch."""
    old, new = _carried(destination), _keeping_state(destination, desired)
    same = {"params"} if _body(old) == _body(new) else set()
    return [key for key in _WORDS if old.get(key) != new.get(key) and key not in same]


def _why_ambiguous(found: Object) -> str | None:
    if not found.resource.get("namesakes"):
        return None
    return f"several scheduled queries of {found.name.parent} have this display name; rename them"
