"""Functions and procedures."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from bqsync.compare import diff
from bqsync.config.settings import Settings
from bqsync.errors import SqlError
from bqsync.gcp.failures import insert_or_update
from bqsync.kinds import Handler
from bqsync.kinds.table import MINOR, minor_in
from bqsync.kinds.view import NO_COPY, changed_sql
from bqsync.model.actions import Ddl, Drop, Gap, OwnAction, Piece
from bqsync.model.locations import moved_uri
from bqsync.model.matches import Match
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind, Object, Sides
from bqsync.model.plan import Risk, State
from bqsync.model.schema import Json
from bqsync.model.source import Source
from bqsync.planning.builder import PlanBuilder
from bqsync.planning.context import ObjectSync
from bqsync.planning.desired import Desired, Translator, rewrite_warnings
from bqsync.planning.places import mapped_connection
from bqsync.planning.swaps import drop_of
from bqsync.read.resources import normal_routine
from bqsync.session.session import Session
from bqsync.sql.ddl import options
from bqsync.sql.ddl.options import option_values, properties, value_at
from bqsync.sql.ddl.parts import (
    code_literal,
    data_type,
    keyword,
    procedure_body,
    property_gaps,
    single_query,
    table_type,
)
from bqsync.sql.templates import identifier, render

_NOUNS = {
    "SCALAR_FUNCTION": "FUNCTION",
    "AGGREGATE_FUNCTION": "AGGREGATE FUNCTION",
    "TABLE_VALUED_FUNCTION": "TABLE FUNCTION",
    "PROCEDURE": "PROCEDURE",
}
_DETERMINISM = {"DETERMINISTIC": "DETERMINISTIC", "NOT_DETERMINISTIC": "NOT DETERMINISTIC"}
_COVERED = {
    *("routineReference", "routineType", "language", "arguments", "definitionBody"),
    *("returnType", "returnTableType", "determinismLevel", "securityMode"),
    *properties((*options.ROUTINE, *options.PROCEDURE, *options.SPARK_PROCEDURE)),
}

_NOT_SQL = "its code is not SQL, so what it writes can be neither checked nor renamed"


_CONNECTIONS = {
    "remoteFunctionOptions": "connection",
    "sparkOptions": "connection",
    "externalRuntimeOptions": "runtimeConnection",
}
_SPARK_FILES = ("mainFileUri", "pyFileUris", "jarUris", "fileUris", "archiveUris")


@dataclass(frozen=True, slots=True)
class PutRoutine(OwnAction):
    """Create a routine, or update one that `exists`."""

    routine: ObjectName
    resource: Json
    exists: bool

    def describe(self) -> tuple[str, str]:
        verb = "update" if self.exists else "create"
        return verb, f"{verb} the routine"

    def perform(self, session: Session, step: str) -> None:
        put = partial(session.connection.catalog.put_routine, self.routine, self.resource)
        insert_or_update(put, self.exists)

    def sql(self, *, repeatable: bool) -> Ddl:
        return _create_routine(self.routine, self.resource, replace=repeatable or self.exists)

    def overwrites(self, found: Object) -> bool:
        return self.exists and found.resource.get("routineType") == self.resource.get("routineType")


class Routines(Handler):
    def listing(self, session: Session, dataset: DatasetName) -> Iterator[Object]:
        for entry in session.connection.catalog.routines(dataset):
            yield Object(dataset.child(entry["routineReference"]["routineId"]), Kind.ROUTINE, entry)

    def get(self, session: Session, name: ObjectName) -> Json | None:
        return session.connection.catalog.routine(name)

    def desired(self, translator: Translator, match: Match, source: Source) -> Desired:
        sides = match.sides
        resource = _with_places(translator.settings, sides, normal_routine(source.resource))
        is_procedure = resource.get("routineType") == "PROCEDURE"
        if resource.get("language", "SQL") != "SQL":
            return Desired(resource, hazards=(_NOT_SQL,) if is_procedure else ())
        if not (body := resource.get("definitionBody")):
            return Desired(resource)
        new, hazards = translator.checked(sides, body, writes=is_procedure)
        return Desired(
            resource | {"definitionBody": new.sql},
            references=new.references,
            warnings=tuple(rewrite_warnings(sides, new)),
            hazards=hazards,
        )

    def declare(self, builder: PlanBuilder, sync: ObjectSync) -> None:
        """Create a procedure unchecked: those that call each other must all exist first."""
        if sync.match.destination is None:
            stub = sync.desired.resource | {"strictMode": False}
            put = PutRoutine(sync.match.destination_name, stub, exists=False)
            builder.then("declare", put, "it is recursive", Risk.ADD)

    def plan(self, builder: PlanBuilder, sync: ObjectSync) -> None:
        destination, resource = sync.match.destination, sync.desired.resource
        builder.warn(*sync.desired.hazards)
        put = PutRoutine(sync.match.destination_name, resource, bool(destination or builder.steps))
        if destination is None:
            if not builder.steps or resource.get("strictMode", True):
                builder.then("create", put, NO_COPY, Risk.ADD)
            builder.conclude(State.CREATED, NO_COPY)
            is_moved = routine_connection(resource) != routine_connection(sync.source.resource)
            if is_moved and (url := value_at(resource, "remoteFunctionOptions.endpoint")):
                builder.warn(f"it still calls {url}; let the new connection's account invoke that")
        elif changed := _changed(destination, sync.desired):
            reason = f"{', '.join(changed)} changed"
            retyped = "routineType" in changed
            if retyped:
                builder.then("drop old", drop_of(destination), reason, Risk.DESTROY)
            builder.then("update", replace(put, exists=not retyped), reason, Risk.OVERWRITE)
            state = State.REPLACED if retyped else State.UPDATED
            builder.conclude(state, reason, sql=changed_sql(sync))

    def differences(self, source: Source, destination: Object, desired: Desired) -> list[str]:
        return [f"its {key} differs" for key in _changed(destination, desired) if key not in MINOR]

    def minor_differences(self, destination: Object, desired: Desired) -> str:
        return minor_in(dict.fromkeys(_changed(destination, desired)))

    def delete(self, session: Session, piece: Piece) -> None:
        session.connection.catalog.delete_routine(piece.table)

    def drop_sql(self, action: Drop) -> Ddl:
        # There is no DROP AGGREGATE FUNCTION.
        noun = noun_of(action.routine_type).removeprefix("AGGREGATE ")
        return [render("ddl/drop", noun=noun, name=action.piece.table)]


HANDLER = Routines()


def _changed(destination: Object, desired: Desired) -> list[str]:
    """Name the properties that differ."""
    keys = diff.routine_differences(destination=destination.resource, desired=desired.resource)
    return ["definition" if key == "definitionBody" else key for key in keys]


def _with_places(settings: Settings, sides: Sides, resource: Json) -> Json:
    """Map a routine's connection and files. Code can be read from a bucket in any location."""

    def with_files(part: Json, keys: tuple[str, ...]) -> Json:
        return part | {key: moved(part[key]) for key in keys if key in part}

    def moved(uris: str | list[str]) -> object:
        if isinstance(uris, list):
            return [moved(uri) for uri in uris]
        return moved_uri(uris, settings.uris) or uris

    new = with_files(resource, ("importedLibraries",))
    for section, key in _CONNECTIONS.items():
        if connection := resource.get(section, {}).get(key):
            mapped = mapped_connection(settings, sides, connection)
            new[section] = with_files(resource[section], _SPARK_FILES) | {key: mapped}
    return new


def routine_connection(resource: Json) -> str | None:
    found = (resource.get(section, {}).get(key) for section, key in _CONNECTIONS.items())
    return next(filter(None, found), None)


def _create_routine(name: ObjectName, resource: Json, *, replace: bool) -> Ddl:
    """Create a routine. The references in its body must already be renamed."""
    noun = noun_of(resource.get("routineType", ""))
    template, values = _procedure(resource) if noun == "PROCEDURE" else _function(resource, noun)
    arguments = [_argument(argument) for argument in resource.get("arguments", ())]
    statement = render(f"ddl/{template}", name=name, arguments=arguments, replace=replace, **values)
    found: Ddl = [statement, *property_gaps(resource, _COVERED)]
    if resource.get("securityMode") in ("DEFINER", "INVOKER") and "as_invoker" not in values:
        found.append(Gap(f"set securityMode to {resource['securityMode']}"))
    return found


def noun_of(routine_type: str) -> str:
    if routine_type not in _NOUNS:
        raise SqlError("the type of the routine is unknown")
    return _NOUNS[routine_type]


def _function(resource: Json, noun: str) -> tuple[str, Json]:
    returns = None
    if resource.get("returnTableType"):
        returns = table_type(resource["returnTableType"])
    elif resource.get("returnType"):
        returns = data_type(resource["returnType"])
    values = {"noun": noun, "returns": returns, "options": option_values(resource, options.ROUTINE)}
    body, language = resource.get("definitionBody", ""), _language(resource)
    if connection := value_at(resource, "remoteFunctionOptions.connection"):
        return "create_remote_function", values | {"connection": connection}
    if language == "SQL":
        template = "create_table_function" if noun == "TABLE FUNCTION" else "create_function"
        return template, values | {"body": single_query(body)}
    return "create_foreign_function", values | {
        "language": "js" if language == "JAVASCRIPT" else language.lower(),
        "determinism": _DETERMINISM.get(resource.get("determinismLevel", "")),
        "connection": value_at(resource, "externalRuntimeOptions.runtimeConnection"),
        "code": code_literal(body),
    }


def _procedure(resource: Json) -> tuple[str, Json]:
    body = resource.get("definitionBody", "")
    if connection := value_at(resource, "sparkOptions.connection"):
        return "create_spark_procedure", {
            "as_invoker": resource.get("securityMode") == "INVOKER",
            "connection": connection,
            "options": option_values(resource, options.SPARK_PROCEDURE),
            "language": _language(resource),
            "code": code_literal(body) if body else None,
        }
    if _language(resource) != "SQL":
        raise SqlError("a procedure that is not in SQL needs a Spark connection")
    body, is_block = procedure_body(body)
    values = {
        "body": body,
        "is_block": is_block,
        "options": option_values(resource, options.PROCEDURE),
    }
    return "create_procedure", values


def _language(resource: Json) -> str:
    language = keyword(resource.get("language") or "SQL")
    return "SQL" if language == "LANGUAGE_UNSPECIFIED" else language


def _argument(argument: Json) -> str:
    parts = [argument["mode"]] if argument.get("mode") in ("IN", "OUT", "INOUT") else []
    parts.append(identifier(argument.get("name", "")))
    if argument.get("tableType"):
        parts.append(table_type(argument["tableType"]))
    elif argument.get("dataType"):
        parts.append(data_type(argument["dataType"]))
    else:
        parts.append("ANY TABLE" if argument.get("argumentKind") == "ANY_TABLE" else "ANY TYPE")
    if argument.get("isAggregate") is False:
        parts.append("NOT AGGREGATE")
    return " ".join(parts)
