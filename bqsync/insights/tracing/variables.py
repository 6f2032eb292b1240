"""Read the statements that give a value to a script variable, or define a temporary function.

Each becomes a query for that value. Variables and functions are then kept with the temporary
tables, under names that no table can have.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from bqsync.insights.tracing.phrases import Phrase
from bqsync.insights.tracing.values import StoredColumn, TracedValue, any_of, computed, struct
from bqsync.model.names import ObjectName

# This is matched against normalised text.
_ASSIGNS = re.compile(
    r"DECLARE |SET (?!@)|FOR |CREATE (?:OR REPLACE )?TEMP(?:ORARY)? (?:\w+ )?FUNCTION ",
    re.IGNORECASE,
)
# In a function's body, each parameter is a column of this table, named by its position.
_ARGUMENTS = ObjectName("", "()", "arguments")


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """The names that a statement sets, and a query for their value.

    The value is the query's row if `is_row`, and otherwise its one column. With `unpacks`, each
    name gets one field of the value. `parameters` is None unless a function is being defined.
    """

    keys: tuple[ObjectName, ...]
    query: str
    is_row: bool = False
    unpacks: bool = False
    keeps_type: bool = False
    parameters: tuple[str, ...] | None = None

    def values(self, row: TracedValue) -> list[TracedValue]:
        """Return the value of each key."""
        value = row if self.is_row or not row.fields else row.fields[0][1]
        if self.unpacks and len(value.fields) == len(self.keys):
            return [each for _, each in value.fields]
        return [value] * len(self.keys)


def variable_key(name: str) -> ObjectName:
    return ObjectName("", "", f"@{name.lower()}")


def function_key(name: str) -> ObjectName:
    return ObjectName("", "", f"{name.lower()}()")


def is_variable(key: ObjectName) -> bool:
    """Whether this is the key of a variable or a temporary function, and not of a table."""
    return key.name.startswith("@") or key.name.endswith("()")


def read_assignment(sql: str, normalized: str) -> Assignment | None:
    """Return None for any other statement. Raises SqlError if it cannot be tokenized.

    >>> read_assignment("SET n = n + 1", "SET n = n + ?").query
    'SELECT (n + 1)'
    """
    if not _ASSIGNS.match(normalized):
        return None
    words = Phrase.of(sql)
    match words.keys[:1]:
        case ["DECLARE"]:
            return _declaration(words[1:])
        case ["SET"] if at := words.find("="):
            query, unpacks = _select(words[at + 1 :]), words.keys[1] == "("
            return Assignment(
                keys=_keys(words[1:at]), query=query, unpacks=unpacks, keeps_type=True
            )
        case ["FOR"]:
            return Assignment(keys=_keys(words[1:2]), query=str(words[3:]), is_row=True)
        case ["CREATE"]:
            return _function(words)
    return None


def parameter_value(position: int) -> TracedValue:
    """Return what stands for a parameter in a function's body, until the function is called."""
    column = frozenset([StoredColumn(_ARGUMENTS, str(position))])
    return TracedValue(column, unknown=column)


def with_arguments(result: TracedValue, arguments: Sequence[TracedValue]) -> TracedValue:
    """Return a function's result, with the arguments of a call in place of its parameters."""

    def given(column: StoredColumn) -> TracedValue:
        if column.table != _ARGUMENTS:
            return TracedValue(frozenset([column]))
        position, *path = column.path.split(".")
        value = any_of(arguments[int(position) : int(position) + 1])
        # A parameter's type may give the fields other names.
        is_renamed = path and value.fields and not (value.unknown or value.known(path[0]))
        return computed([value]) if is_renamed else value.at(path)

    stored = frozenset(column for column in result.unknown if column.table != _ARGUMENTS)
    own = struct(((name, with_arguments(each, arguments)) for name, each in result.fields), stored)
    shape = any_of([own, *map(given, result.unknown - stored)])
    return TracedValue(computed(map(given, result.sources)).sources, shape.fields, shape.unknown)


def _declaration(words: Phrase) -> Assignment:
    end = 1
    while words.keys[end : end + 1] == [","]:
        end += 2
    default = words.find("DEFAULT") or len(words)
    query = _select(words[default + 1 :], words[end:default])
    return Assignment(keys=_keys(words[:end]), query=query)


def _function(words: Phrase) -> Assignment | None:
    opener, body = words.find("("), words.find("AS")
    if not opener or not body:
        return None
    closer = words.closer(opener)
    parameters = tuple(each.words[0].name or "" for each in words[opener + 1 : closer].split(","))
    keys = (function_key(words.words[opener - 1].name or ""),)
    if words.find("LANGUAGE"):
        # The body is not SQL, so the result may come from every parameter.
        query = " + ".join(["SELECT 0", *(f"`{name}`" for name in parameters)])
        return Assignment(keys=keys, query=query, parameters=parameters)
    if "TABLE" in words.keys[:opener]:
        query = str(words[body + 1 :])
        return Assignment(keys=keys, query=query, is_row=True, parameters=parameters)
    returns = words[closer + 2 : words.find("OPTIONS", "AS")]
    query = _select(words[body + 1 : words.closer(body + 1) + 1], returns)
    return Assignment(keys=keys, query=query, parameters=parameters)


def _select(value: Phrase, kind: Phrase | None = None) -> str:
    """Only a type with a struct in it matters, since that names the fields."""
    text = f"({str(value) or 'NULL'})"
    return f"SELECT CAST({text} AS {kind})" if kind and "STRUCT" in kind.keys else f"SELECT {text}"


def _keys(names: Phrase) -> tuple[ObjectName, ...]:
    return tuple(variable_key(word.name) for word in names.words if word.name)
