"""Functions and procedures."""

from bqsync.errors import SqlError
from bqsync.model.names import ObjectName
from bqsync.model.schema import Json
from bqsync.sql.ddl import options
from bqsync.sql.ddl.options import option_values, properties, value_at
from bqsync.sql.ddl.parts import (
    Ddl,
    Gap,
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


def create_routine(name: ObjectName, resource: Json, *, replace: bool) -> Ddl:
    """Create a routine. The references in its body must already be renamed."""
    noun = noun_of(resource.get("routineType", ""))
    template, values = _procedure(resource) if noun == "PROCEDURE" else _function(resource, noun)
    arguments = [_argument(argument) for argument in resource.get("arguments", ())]
    statement = render(f"ddl/{template}", name=name, arguments=arguments, replace=replace, **values)
    found: Ddl = [statement, *property_gaps(resource, _COVERED)]
    if resource.get("securityMode") in ("DEFINER", "INVOKER") and "as_invoker" not in values:
        found.append(Gap(f"set securityMode to {resource['securityMode']}"))
    return found


def drop_routine(name: ObjectName, routine_type: str) -> Ddl:
    # There is no DROP AGGREGATE FUNCTION.
    noun = noun_of(routine_type).removeprefix("AGGREGATE ")
    return [render("ddl/drop", noun=noun, name=name)]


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
