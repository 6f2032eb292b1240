"""From an expression's syntax tree to a typed value."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sqlglot import exp

from bqsync.sandbox.engine import calls, datetimes, functions, json_functions, operators, queries
from bqsync.sandbox.engine.casts import cast, cast_literal, coerce, supertype, unify
from bqsync.sandbox.engine.database import call
from bqsync.sandbox.engine.scope import NameScope
from bqsync.sandbox.engine.syntax import Node, allow_only, type_from
from bqsync.sandbox.engine.time_zones import default_zone
from bqsync.sandbox.engine.value import (
    SqlValue,
    constant,
    make_array,
    make_struct,
    member,
    once,
    untyped_null,
)
from bqsync.sandbox.errors import UnsupportedError, invalid_query
from bqsync.sandbox.warehouse.types import (
    BOOL,
    BYTES,
    FLOAT64,
    INT64,
    INTERVAL,
    JSON,
    SCALARS,
    STRING,
    array_of,
)

_COMPARISONS = {exp.EQ: "=", exp.NEQ: "!=", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
_ARITHMETIC = {exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/"}
_BITWISE = {
    exp.BitwiseAnd: "&",
    exp.BitwiseOr: "|",
    exp.BitwiseXor: "^",
    exp.BitwiseLeftShift: "<<",
    exp.BitwiseRightShift: ">>",
}


def compile_expression(node: Node, scope: NameScope) -> SqlValue:
    handler = _HANDLERS.get(type(node))
    if handler is None:
        raise UnsupportedError(f"the expression {node.sql('bigquery')[:80]}")
    return handler(node, scope)


def compile_condition(node: Node, scope: NameScope, clause: str) -> SqlValue:
    return coerce(compile_expression(node, scope), BOOL, clause)


def implicit_name(node: Node) -> str:
    """The name that an item of a select list or a STRUCT gives its column; empty for none."""
    if isinstance(node, exp.Alias):
        return node.alias
    if isinstance(node, exp.Paren):
        return implicit_name(node.this)
    if isinstance(node, exp.Dot):
        return node.name if isinstance(node.expression, exp.Identifier) else ""
    return node.name if isinstance(node, exp.Column) else ""


def field_of_value(value: SqlValue, name: str) -> SqlValue:
    if value.kind == "JSON":
        return call(json_functions.member, [value, constant(STRING, name)], JSON)
    if value.kind != "STRUCT":
        raise invalid_query(f"Cannot access field {name} on a value with type {value.type}")
    if name.lower() not in value.type.positions:
        raise invalid_query(f"Field name {name} does not exist in {value.type}")
    return member(value, value.type.positions[name.lower()])


def value_at(path: list[str], scope: NameScope) -> SqlValue:
    value, rest = scope.resolve(path)
    for name in rest:
        value = field_of_value(value, name)
    return value


def _operands(node: Node, scope: NameScope) -> list[SqlValue]:
    return [compile_expression(node.this, scope), compile_expression(node.expression, scope)]


def _chain(node: Node, scope: NameScope) -> list[SqlValue]:
    """The operands of `a OR b OR c`, without recursing once for each."""
    nodes, kind = [], type(node)
    while type(node) is kind:
        nodes.append(node.expression)
        node = node.this
    return [compile_expression(operand, scope) for operand in (node, *reversed(nodes))]


def _literal(node: exp.Literal, scope: NameScope, sign: int = 1) -> SqlValue:
    if node.is_string:
        return constant(STRING, node.this, is_literal=True)
    if not node.this.isdecimal():
        number = constant(FLOAT64, sign * float(node.this), is_literal=True)
        number.digits = "-" * (sign < 0) + node.this
        return number
    return _integer(sign * int(node.this))


def _integer(number: int) -> SqlValue:
    if not -(2**63) <= number < 2**63:
        raise invalid_query(f"Invalid integer literal: {number}")
    return constant(INT64, number, is_literal=True)


def _bytes(node: exp.ByteString, scope: NameScope) -> SqlValue:
    # sqlglot has already turned each \xNN escape into the character of that number.
    data = b"".join(c.encode("latin-1" if ord(c) < 256 else "utf-8") for c in node.this)
    return constant(BYTES, data, is_literal=True)


def _negative(node: exp.Neg, scope: NameScope) -> SqlValue:
    if isinstance(node.this, exp.Literal) and not node.this.is_string:
        return _literal(node.this, scope, sign=-1)
    return operators.arithmetic("*", compile_expression(node.this, scope), _integer(-1))


def _dot(node: exp.Dot, scope: NameScope) -> SqlValue:
    if isinstance(node.expression, exp.Anonymous):
        return calls.compile_call(node, scope)
    return field_of_value(compile_expression(node.this, scope), node.name)


def _parameter(node: exp.Parameter, scope: NameScope) -> SqlValue:
    if isinstance(node.this, exp.Parameter):
        name = node.this.name.lower()
        if name not in scope.plan.session.system_variables:
            raise UnsupportedError(f"the system variable @@{name} here")
        return scope.plan.session.system_variables[name]
    if scope.depth:
        raise invalid_query("Query parameters cannot be used inside views or routines")
    return scope.plan.session.parameter(node.name)


def _cast(node: exp.Cast, scope: NameScope) -> SqlValue:
    allow_only(node, "this", "to", "safe")
    value, target = compile_expression(node.this, scope), type_from(node.args["to"])
    safe = isinstance(node, exp.TryCast)
    if isinstance(node.this, exp.Literal) and value.kind == "STRING" != target.kind and not safe:
        return cast_literal(value, target)
    result = cast(value, target, safe)
    return replace(result, type=target) if result.type.has_collation else result


def _array(node: exp.Array, scope: NameScope) -> SqlValue:
    parts = [compile_expression(element, scope) for element in node.expressions]
    if not parts:
        empty = constant(array_of(INT64), [], is_literal=True)
        empty.is_untyped = True
        return empty
    element = supertype(parts, "array elements")
    if element.kind == "ARRAY":
        raise invalid_query("Cannot construct array with element type ARRAY")
    array = make_array(element, [coerce(part, element, "An array") for part in parts])
    # The elements as written, so that [NULL] and ['2024-01-01'] can still take another type.
    array.parts = parts
    return array


def compile_struct(node: Node, scope: NameScope) -> SqlValue:
    named = not isinstance(node, exp.Tuple)
    names = [implicit_name(item) if named else "" for item in node.expressions]
    items = [
        item.expression if isinstance(item, exp.PropertyEQ) else item for item in node.expressions
    ]
    return make_struct(names, [compile_expression(item.unalias(), scope) for item in items])


def _subscript(node: exp.Bracket, scope: NameScope) -> SqlValue:
    value = compile_expression(node.this, scope)
    index = compile_expression(node.expressions[0], scope)
    if value.kind == "JSON" and index.kind in ("STRING", "INT64"):
        return call(json_functions.member, [value, index], JSON)
    if value.kind != "ARRAY":
        raise invalid_query(f"Element access using [] is not supported on {value.type}")
    arguments = [
        value,
        coerce(index, INT64, "An array index"),
        _integer(node.args.get("offset") or 0),
    ]
    return call(_element, arguments, value.type.element, safe=bool(node.args.get("safe")))


def _element(array: list[Any], index: int, first: int) -> Any:
    if not 0 <= index - first < len(array):
        raise ValueError(f"Array index {index} is out of bounds")
    return array[index - first]


def _case(node: exp.Case, scope: NameScope) -> SqlValue:
    conditions = [compile_expression(when.this, scope) for when in node.args["ifs"]]
    results = [when.args["true"] for when in node.args["ifs"]]
    results.append(node.args.get("default") or exp.Null())
    values = [compile_expression(result, scope) for result in results]
    if not node.this:
        return functions.choose(conditions, values, "CASE")

    def pick(subject: SqlValue) -> SqlValue:
        matches = [operators.compare("=", subject, other) for other in conditions]
        return functions.choose(matches, values, "CASE")

    return once(compile_expression(node.this, scope), scope.plan.new_name("v"), pick)


def _if(node: exp.If, scope: NameScope) -> SqlValue:
    given = (node.args.get(key) for key in ("this", "true", "false"))
    arguments = [compile_expression(argument, scope) for argument in given if argument]
    return functions.call_builtin(scope.plan.session, "IF", arguments)


def _is(node: exp.Is, scope: NameScope) -> SqlValue:
    value = compile_expression(node.this, scope)
    if isinstance(node.expression, exp.Boolean):
        wanted = str(node.expression.this)
        result = SqlValue(f"({coerce(value, BOOL, 'IS').sql} IS NOT DISTINCT FROM {wanted})", BOOL)
    else:
        result = operators.is_null(value)
    return operators.negate(result) if node.args.get("negate") else result


def _distinct_from(node: Node, scope: NameScope) -> SqlValue:
    operands = unify(_operands(node, scope), "IS DISTINCT FROM")
    left, right = (operators.equality_key(value, "IS DISTINCT FROM").sql for value in operands)
    return SqlValue(
        f"({left} IS {'NOT ' * isinstance(node, exp.NullSafeEQ)}DISTINCT FROM {right})", BOOL
    )


def _between(node: exp.Between, scope: NameScope) -> SqlValue:
    value, low, high = (compile_expression(node.args[k], scope) for k in ("this", "low", "high"))

    def within(subject: SqlValue) -> SqlValue:
        bounds = [operators.compare(">=", subject, low), operators.compare("<=", subject, high)]
        return operators.connect("AND", bounds)

    return once(value, scope.plan.new_name("v"), within)


def _in(node: exp.In, scope: NameScope) -> SqlValue:
    allow_only(node, "this", "expressions", "query", "unnest")
    needle = compile_expression(node.this, scope)
    if node.expressions:
        return operators.is_in(needle, [compile_expression(e, scope) for e in node.expressions])
    if unnest := node.args.get("unnest"):
        array = queries.compile_array(unnest.expressions[0], scope)
        if array.is_constant:
            items = [constant(array.type.element, item) for item in array.constant or ()]
            return operators.is_in(needle, items)
        rows, element = f"(SELECT unnest({array.sql}) AS c0)", array.type.element
    elif query := node.args.get("query"):
        sql, element = queries.compile_single_column(query, scope)
        rows = f"({sql})"
    else:
        raise invalid_query("Syntax error: IN needs at least one value")
    name = scope.plan.new_name()
    operands = unify([needle, SqlValue(f"{name}.c0", element)], "operator IN")
    left, right = (operators.equality_key(value, "operator IN").sql for value in operands)
    return SqlValue(f"({left} IN (SELECT {right} FROM {rows} AS {name}))", BOOL)


def _like(node: exp.Like, scope: NameScope) -> SqlValue:
    value, negated = compile_expression(node.this, scope), node.args.get("negate")
    patterns, word = [node.expression], "AND"
    if isinstance(node.expression, exp.Any | exp.All):
        inside = node.expression.this
        patterns = inside.expressions if isinstance(inside, exp.Tuple) else [inside]
        word = "OR" if isinstance(node.expression, exp.Any) else "AND"
    pairs = (operators.folded([value, compile_expression(p, scope)]) for p in patterns)
    tests = [functions.call_overload("LIKE", pair) for pair in pairs]
    return operators.connect(word, [operators.negate(t) if negated else t for t in tests])


def _interval(node: exp.Interval, scope: NameScope) -> SqlValue:
    unit, count = node.args.get("unit"), compile_expression(node.this, scope)
    parts = [unit.this, unit.expression] if isinstance(unit, exp.IntervalSpan) else [unit]
    names = [part.name.upper() if part else "" for part in parts]
    # sqlglot turns a number into a string too.
    if count.is_literal and count.kind == "STRING":
        if len(names) == 2 or names == ["SECOND"]:
            return constant(INTERVAL, datetimes.parse_span(count.constant, names[0], names[-1]))
        count = cast_literal(count, INT64)
    return call(datetimes.interval_of(names[0]), [coerce(count, INT64, "INTERVAL")], INTERVAL)


def _extract(node: exp.Extract, scope: NameScope) -> SqlValue:
    part, source = calls.date_part(node.this), node.expression
    zone = [constant(STRING, default_zone.get())]
    if isinstance(source, exp.AtTimeZone):
        zone = [coerce(compile_expression(source.args["zone"], scope), STRING, "AT TIME ZONE")]
        source = source.this
    value = compile_expression(source, scope)
    if value.kind not in ("DATE", "DATETIME", "TIME", "TIMESTAMP"):
        raise UnsupportedError(f"EXTRACT from {value.type}")
    datetimes.check_part("EXTRACT", value.kind, part.constant)
    return call(datetimes.extract, [value, part, *zone], SCALARS.get(part.constant, INT64))


def _scalar_subquery(node: Node, scope: NameScope) -> SqlValue:
    sql, type_ = queries.compile_single_column(node, scope)
    return SqlValue(f"({sql})", type_)


def _clock(node: Node, scope: NameScope) -> SqlValue:
    name = f"CURRENT_{node.key.removeprefix('current').upper()}"
    zone = [compile_expression(node.this, scope)] if node.this else []
    return functions.call_builtin(scope.plan.session, name, zone)


def _binary(node: Node, scope: NameScope) -> SqlValue:
    kind: Any = type(node)
    left, right = _operands(node, scope)
    if kind in _COMPARISONS:
        return operators.compare(_COMPARISONS[kind], left, right)
    if kind in _ARITHMETIC:
        return operators.arithmetic(_ARITHMETIC[kind], left, right)
    return functions.call_overload(_BITWISE[kind], [left, right])


def _adjacent_literals(node: exp.Concat, scope: NameScope) -> SqlValue:
    return constant(STRING, "".join(part.name for part in node.expressions), is_literal=True)


def _json_literal(node: exp.ParseJSON, scope: NameScope) -> SqlValue:
    return functions.call_overload("PARSE_JSON", [compile_expression(node.this, scope)])


_HANDLERS: dict[type, Callable[[Any, NameScope], SqlValue]] = {
    **dict.fromkeys([*_COMPARISONS, *_ARITHMETIC, *_BITWISE], _binary),
    **dict.fromkeys(
        [exp.CurrentDate, exp.CurrentDatetime, exp.CurrentTime, exp.CurrentTimestamp], _clock
    ),
    **dict.fromkeys(
        [exp.Anonymous, exp.SafeFunc, exp.Window, exp.IgnoreNulls, exp.RespectNulls],
        lambda node, scope: calls.compile_call(node, scope),
    ),
    exp.Column: lambda node, scope: value_at([part.name for part in node.parts], scope),
    exp.Literal: _literal,
    exp.RawString: lambda node, _: constant(STRING, node.this, is_literal=True),
    exp.ByteString: _bytes,
    exp.HexString: lambda node, _: _integer(int(node.this, 16)),
    exp.Boolean: lambda node, _: constant(BOOL, node.this, is_literal=True),
    exp.Null: lambda node, _: untyped_null(),
    exp.ParseJSON: _json_literal,
    exp.Interval: _interval,
    exp.Parameter: _parameter,
    exp.Paren: lambda node, scope: compile_expression(node.this, scope),
    exp.Neg: _negative,
    exp.BitwiseNot: lambda node, scope: functions.call_overload(
        "^", [compile_expression(node.this, scope), _integer(-1)]
    ),
    exp.Not: lambda node, scope: operators.negate(compile_expression(node.this, scope)),
    exp.And: lambda node, scope: operators.connect("AND", _chain(node, scope)),
    exp.Or: lambda node, scope: operators.connect("OR", _chain(node, scope)),
    exp.DPipe: lambda node, scope: functions.concatenate(*_chain(node, scope)),
    exp.Concat: _adjacent_literals,
    exp.Dot: _dot,
    exp.Bracket: _subscript,
    exp.Cast: _cast,
    exp.TryCast: _cast,
    exp.Array: _array,
    exp.Struct: compile_struct,
    exp.Tuple: compile_struct,
    exp.Case: _case,
    exp.If: _if,
    exp.Is: _is,
    exp.NullSafeEQ: _distinct_from,
    exp.NullSafeNEQ: _distinct_from,
    exp.Between: _between,
    exp.In: _in,
    exp.Like: _like,
    exp.Extract: _extract,
    exp.Subquery: _scalar_subquery,
    exp.Exists: lambda node, scope: queries.compile_exists(node.this, scope),
}
