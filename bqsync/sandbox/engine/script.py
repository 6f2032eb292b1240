"""Splits a job's text into statements, and runs them in order."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from bqsync.sandbox.engine import alter, create, dml, grants, indexes, loading, results, routines
from bqsync.sandbox.engine.casts import coerce
from bqsync.sandbox.engine.declarations import read_names, read_options, read_type
from bqsync.sandbox.engine.expressions import compile_condition, compile_expression
from bqsync.sandbox.engine.messages import QueryReply
from bqsync.sandbox.engine.plan import StatementPlan
from bqsync.sandbox.engine.scope import MAX_NESTING, NameScope
from bqsync.sandbox.engine.session import QuerySession, declared_type
from bqsync.sandbox.engine.syntax import TokenCursor
from bqsync.sandbox.engine.value import SqlValue, constant, make_struct, member
from bqsync.sandbox.errors import ApiError, UnsupportedError, invalid, invalid_query
from bqsync.sandbox.warehouse import columns
from bqsync.sandbox.warehouse.types import INT64, STRING

_BEGINS = ("BEGIN", "BEGIN TRANSACTION")
_STATEMENT_LEADERS = (";", "BEGIN", "THEN", "ELSE", "DO", "LOOP", "REPEAT")
_JUMPS = ("BREAK", "LEAVE", "CONTINUE", "ITERATE")
_CONTROL_WORDS = ("DECLARE", "SET", "ASSERT", "RAISE", "RETURN", "CALL", "EXECUTE", *_JUMPS)
_UNIMPLEMENTED = ("REPEAT", "CASE", "UNDROP")
# A script holds the one lock, so a loop that never ends would stop the whole sandbox.
_MAX_ITERATIONS = 2000


@dataclass
class Block:
    body: list[Statement]
    handler: list[Statement] | None = None


@dataclass
class Branches:
    # ELSE has no condition.
    options: list[tuple[TokenCursor | None, list[Statement]]] = field(default_factory=list)


@dataclass
class Loop:
    word: str
    # A WHILE's condition, or a FOR's `name IN (query)`.
    head: TokenCursor
    body: list[Statement]


Statement = TokenCursor | Block | Branches | Loop


class _Jump(Exception):  # noqa: N818
    """Raised by BREAK and CONTINUE. Its argument says whether the loop ends."""


class _Return(Exception):  # noqa: N818
    pass


def split(sql: str) -> list[Statement]:
    return _read_statements(TokenCursor(sql))


def is_script(statements: list[Statement]) -> bool:
    """Whether the statements are a script. Temporary functions before one query are not."""
    rest = [s for s in statements[:-1] if not _is_temporary_function(s)] + statements[-1:]
    first = rest[0]
    return (
        len(rest) > 1
        or not isinstance(first, TokenCursor)
        or first.peek() in (*_CONTROL_WORDS, *_BEGINS)
    )


def is_query(statement: Statement) -> bool:
    return isinstance(statement, TokenCursor) and statement.peek() in (
        "SELECT",
        "WITH",
        "(",
        "FROM",
    )


def _is_temporary_function(statement: Statement) -> bool:
    words = [statement.peek(i) for i in range(3)] if isinstance(statement, TokenCursor) else []
    return words in (["CREATE", "TEMP", "FUNCTION"], ["CREATE", "TEMPORARY", "FUNCTION"])


def _read_statements(cursor: TokenCursor, *stops: str) -> list[Statement]:
    statements = []
    while cursor and cursor.peek() not in stops:
        if not cursor.accept(";"):
            statements.append(_read_statement(cursor))
    return statements


def _read_statement(cursor: TokenCursor) -> Statement:
    if cursor.peek() == "BEGIN" and cursor.peek(1) not in (";", "TRANSACTION"):
        cursor.take()
        block = Block(_read_statements(cursor, "END", "EXCEPTION"))
        if cursor.accept("EXCEPTION", "WHEN", "ERROR", "THEN"):
            block.handler = _read_statements(cursor, "END")
        cursor.expect("END")
        return block
    if (word := cursor.peek()) in ("WHILE", "LOOP", "FOR"):
        cursor.take()
        head = TokenCursor(cursor.sql, []) if word == "LOOP" else cursor.until("DO")
        cursor.accept("DO")
        loop = Loop(word, head, _read_statements(cursor, "END"))
        cursor.expect("END", word)
        return loop
    if cursor.peek() == "IF":
        branches = Branches()
        while cursor.peek() in ("IF", "ELSEIF", "ELSE"):
            condition = None if cursor.take().upper() == "ELSE" else cursor.until("THEN")
            cursor.accept("THEN")
            branches.options.append((condition, _read_statements(cursor, "ELSEIF", "ELSE", "END")))
        cursor.expect("END", "IF")
        return branches
    start = cursor.index
    if cursor.peek() == "CREATE" and "PROCEDURE" in (cursor.peek(1), cursor.peek(3)):
        cursor.until("BEGIN", ";")
        _skip_block(cursor)
    cursor.until(";")
    if cursor and cursor.peek() != ";":
        raise cursor.error("end of statement")
    return TokenCursor(cursor.sql, cursor.tokens[start : cursor.index])


def _skip_block(cursor: TokenCursor) -> None:
    """Skip a procedure's body, which may hold statements that the sandbox cannot run."""
    depth, previous = 0, ";"
    while cursor:
        word, following = cursor.peek(), cursor.peek(1)
        cursor.take()
        if word == "BEGIN" and following not in (";", "TRANSACTION"):
            depth += 1
        elif word == "END" and previous in _STATEMENT_LEADERS:
            depth -= following not in ("IF", "WHILE", "LOOP", "REPEAT", "FOR", "CASE")
        if depth == 0:
            return
        previous = word


class ScriptRunner:
    def __init__(self, session: QuerySession) -> None:
        self.session = session
        # One for each statement that BigQuery would run as a job of its own.
        self.results: list[QueryReply] = []
        self._project = session.query.project
        self._calls = 0
        self._handling: ApiError | None = None

    def run_to_end(self, statements: list[Statement]) -> None:
        try:
            self._run(statements)
        except _Return:
            return
        except _Jump:
            raise invalid_query("BREAK and CONTINUE are only allowed inside a loop") from None

    def _run(self, statements: list[Statement]) -> None:
        for statement in statements:
            self.session.start_statement()
            if isinstance(statement, Block):
                self._block(statement)
            elif isinstance(statement, Loop):
                self._loop(statement)
            elif isinstance(statement, Branches):
                chosen = (body for test, body in statement.options if not test or self._holds(test))
                self._run(next(chosen, []))
            elif statement.peek() in _CONTROL_WORDS:
                cursor = statement.copy()
                self._control(cursor.take().upper(), cursor)
            else:
                result = self._job(statement.copy())
                result.sql, result.location = statement.text(), self.session.location
                self.results.append(result)
                changed = sum(result.dml) if result.dml else None
                self.session.system_variables["row_count"] = constant(INT64, changed)

    def _loop(self, loop: Loop) -> None:
        for count, _ in enumerate(self._iterations(loop)):
            if count == _MAX_ITERATIONS:
                raise UnsupportedError(f"loops of more than {_MAX_ITERATIONS} iterations")
            try:
                self._run(loop.body)
            except _Jump as jump:
                if jump.args[0]:
                    return
            if self.session.query.dry_run:
                return
            if not loop.body:
                # SQL has no sleep, so scripts wait by an empty loop on the clock.
                self.session.query.wait(1)
            self.session.start_statement()

    def _iterations(self, loop: Loop) -> Iterator[None]:
        if loop.word != "FOR":
            while loop.word == "LOOP" or self._holds(loop.head):
                yield
            return
        head = loop.head.copy()
        name = head.take().lower()
        head.expect("IN")
        self.results.append(result := results.select(head.tree(), self._scope()))
        assert result.rows is not None
        type_ = result.rows.schema.type
        pairs = zip(type_.members, result.rows.arrow.columns, strict=True)
        decoded = [columns.decode(t, column, named=False) for (_, t), column in pairs]
        try:
            for row in zip(*decoded, strict=True):
                self.session.variables[name] = constant(type_, row)
                yield
        finally:
            self.session.variables.pop(name, None)

    def _scope(self) -> NameScope:
        scope = NameScope.of_statement(StatementPlan(self.session))
        if self._calls:
            scope.project, scope.dataset = self._project, None
        return scope

    def _job(self, cursor: TokenCursor) -> QueryReply:
        scope, word = self._scope(), cursor.peek()
        if is_query(cursor):
            return results.select(cursor.tree(), scope)
        if word in ("INSERT", "UPDATE", "DELETE", "MERGE"):
            return dml.run_dml(cursor.tree(), scope)
        if (
            word in ("CREATE", "ALTER", "DROP")
            and self.session.query.kms_key
            and not _is_temporary_function(cursor)
        ):
            raise invalid("Cannot set kms key name in jobs with DDL statements")
        if indexes.comes_next(cursor):
            return indexes.run(cursor, scope)
        if cursor.accept("CREATE"):
            return create.run_create(cursor, scope)
        if cursor.accept("ALTER") or cursor.accept("DROP"):
            return alter.run_alter_or_drop(word, cursor, scope)
        if cursor.accept("GRANT") or cursor.accept("REVOKE"):
            return grants.run_grant_or_revoke(word, cursor, scope)
        if cursor.accept("TRUNCATE", "TABLE"):
            path = cursor.path()
            cursor.expect_end()
            return dml.truncate(path, scope)
        if cursor.accept("EXPORT", "DATA"):
            options = read_options(cursor, scope)
            cursor.expect("AS")
            return results.export(options, cursor.tree(), scope)
        if cursor.accept("LOAD", "DATA"):
            return loading.run_load(cursor, scope)
        if word in (*_BEGINS, "COMMIT", "ROLLBACK"):
            return self._transaction(word.split()[0])
        if word in _UNIMPLEMENTED:
            raise UnsupportedError(f"{word} statements")
        raise cursor.error("a statement")

    def _transaction(self, verb: str) -> QueryReply:
        if (verb == "BEGIN") != (self.session.undo is None):
            state = "inside" if verb == "BEGIN" else "outside"
            raise invalid_query(f"{verb} TRANSACTION is not allowed {state} a transaction")
        if verb == "ROLLBACK":
            self.session.roll_back()
        self.session.undo = {} if verb == "BEGIN" else None
        return QueryReply(statement_type=f"{verb}_TRANSACTION")

    def _block(self, block: Block) -> None:
        outer = set(self.session.variables)
        try:
            self._run(block.body)
        except ApiError as error:
            if block.handler is None or isinstance(error, UnsupportedError):
                raise
            self._handling = error
            message = make_struct(["message"], [constant(STRING, error.message)])
            self.session.system_variables["error"] = message
            self._run(block.handler)
        finally:
            for name in self.session.variables.keys() - outer:
                del self.session.variables[name]

    def _control(self, word: str, cursor: TokenCursor) -> None:
        if word == "DECLARE":
            self._declare(cursor)
        elif word == "SET":
            self._set(cursor)
        elif word == "ASSERT":
            if not self._holds(cursor.until("AS")) and not self.session.query.dry_run:
                raise invalid_query(cursor.take() if cursor.accept("AS") else "Assertion failed")
        elif word == "RAISE":
            if cursor.accept("USING", "MESSAGE", "="):
                raise invalid_query(str(self._evaluate(cursor).constant))
            raise self._handling or invalid_query("RAISE without a message needs an error to raise")
        elif word == "EXECUTE":
            cursor.expect("IMMEDIATE")
            text = coerce(
                self._evaluate(cursor.until("INTO", "USING")), STRING, "EXECUTE IMMEDIATE"
            )
            if cursor:
                raise UnsupportedError("EXECUTE IMMEDIATE with INTO or USING")
            self._run(split(text.constant or ""))
        elif word == "CALL":
            self._call(cursor)
        elif word in _JUMPS:
            raise _Jump(word in ("BREAK", "LEAVE"))
        else:
            raise _Return

    def _set(self, cursor: TokenCursor) -> None:
        if cursor.peek() == "@":
            raise UnsupportedError("SET of a system variable")
        is_list = cursor.peek() == "("
        given = list(cursor.bracketed().each(TokenCursor.take)) if is_list else [cursor.take()]
        names, variables = [name.lower() for name in given], self.session.variables
        if undeclared := [name for name in names if name not in variables]:
            raise invalid_query(f"Undeclared variable: {undeclared[0]}")
        cursor.expect("=")
        values = [value := self._evaluate(cursor)]
        # (1) is not a STRUCT, but the documented syntax allows a list of one.
        if is_list and (value.type.kind == "STRUCT" or len(names) != 1):
            values = [member(value, i) for i in range(len(value.type.members))]
        if len(values) != len(names) or len(set(names)) != len(names):
            raise invalid_query("SET needs one value for each variable, and each variable once")
        for name, each in zip(names, values, strict=True):
            variables[name] = coerce(each, variables[name].type, name)

    def _declare(self, cursor: TokenCursor) -> None:
        names = [cursor.take()]
        while cursor.accept(","):
            names.append(cursor.take())
        is_typed = cursor.peek() != "DEFAULT"
        type_ = (
            declared_type(read_type(cursor.until("DEFAULT"), self._scope())) if is_typed else None
        )
        value = (
            self._evaluate(cursor) if cursor.accept("DEFAULT") else constant(type_ or STRING, None)
        )
        value = coerce(value, type_ or value.type, "DECLARE")
        for name in names:
            self.session.variables[name.lower()] = constant(value.type, value.constant)

    def _call(self, cursor: TokenCursor) -> None:
        procedure, inner = routines.find(cursor.path(), self._scope())
        if procedure["routineType"] != "PROCEDURE" or not routines.is_sql(procedure):
            raise invalid_query("Only a SQL procedure can be called")
        if self._calls >= MAX_NESTING:
            raise invalid_query("Too many nested procedure calls")
        given = list(cursor.bracketed().each(lambda item: item.until(",")))
        routines.bind(procedure, [self._evaluate(item) for item in given], inner)
        caller = self.session.variables, self._project, self._calls
        own = {name: found[0].value for name, found in inner.columns.items()}
        self.session.variables, self._project, self._calls = own, inner.project, self._calls + 1
        try:
            self.run_to_end(split(procedure["definitionBody"]))
        finally:
            self.session.variables, self._project, self._calls = caller
        for declared, item in zip(procedure.get("arguments") or [], given, strict=True):
            if declared.get("mode") in ("OUT", "INOUT"):
                self.session.variables[read_names(item)[0].lower()] = own[declared["name"].lower()]

    def _holds(self, cursor: TokenCursor) -> bool:
        scope = self._scope()
        return bool(self._value_of(compile_condition(cursor.tree(), scope, "A condition"), scope))

    def _evaluate(self, cursor: TokenCursor) -> SqlValue:
        scope = self._scope()
        value = compile_expression(cursor.tree(), scope)
        return value if value.is_constant else constant(value.type, self._value_of(value, scope))

    def _value_of(self, value: SqlValue, scope: NameScope) -> Any:
        cost = scope.plan.check_and_price()
        if cost.referenced_tables:
            self.results.append(cost)
        return scope.plan.evaluate(value)
