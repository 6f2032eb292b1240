"""Text to tokens and syntax trees.

sqlglot parses queries, DML and expressions. DDL and scripts, which it reads only in part, are
walked token by token with a `TokenCursor`.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import lru_cache
from operator import attrgetter
from typing import Any, ClassVar, TypeVar

from sqlglot import exp
from sqlglot.dialects.bigquery import BigQuery
from sqlglot.errors import ParseError, TokenError
from sqlglot.parsers.bigquery import BigQueryParser
from sqlglot.tokenizer_core import Token, TokenType

from bqsync.sandbox.errors import ApiError, UnsupportedError, invalid_query
from bqsync.sandbox.warehouse.types import SCALARS, Type, array_of, range_of, struct_of

Node = exp.Expr
T = TypeVar("T")

KNOWN_FUNCTIONS = frozenset(BigQueryParser.FUNCTIONS) | frozenset(BigQueryParser.FUNCTION_PARSERS)

_DIALECT = BigQuery()
_START = attrgetter("start")
_MODEL_CALL = re.compile(r"(?i)(ML|AI)\.\w+\(")
_QUOTED = (TokenType.IDENTIFIER, TokenType.STRING, TokenType.RAW_STRING, TokenType.BYTE_STRING)
_NESTING = {"(": 1, "[": 1, "CASE": 1, ")": -1, "]": -1, "END": -1}
_KINDS = {
    **dict.fromkeys(("BIGINT", "INT", "SMALLINT", "TINYINT"), "INT64"),
    "DOUBLE": "FLOAT64",
    "DECIMAL": "NUMERIC",
    "BIGDECIMAL": "BIGNUMERIC",
    "BOOLEAN": "BOOL",
    "TEXT": "STRING",
    "BINARY": "BYTES",
    "TIMESTAMP": "DATETIME",
    "TIMESTAMPTZ": "TIMESTAMP",
}


class _SqlTokenizer(BigQuery.Tokenizer):
    # Otherwise the rest of a statement such as CALL or BEGIN becomes a single token.
    COMMANDS: ClassVar[set[TokenType]] = set()


class _SqlParser(BigQueryParser):
    """A parser that keeps each function call as written. sqlglot's own would translate it."""

    FUNCTIONS: ClassVar[dict[str, Callable[..., Any]]] = {}
    EXTRACT_FUNCTIONS: ClassVar[dict[str, Any]] = {}
    FUNCTION_PARSERS: ClassVar[dict[str, Callable[..., Any]]] = {
        name: BigQueryParser.FUNCTION_PARSERS[name] for name in ("CAST", "SAFE_CAST", "EXTRACT")
    }

    def _parse_table(self, *args: Any, **options: Any) -> Node | None:
        """sqlglot reads WITH OFFSET after UNNEST(t.items), but not after a bare t.items."""
        table = super()._parse_table(*args, **options)
        if isinstance(table, exp.Table) and self._match_pair(TokenType.WITH, TokenType.OFFSET):
            self._match(TokenType.ALIAS)
            name = self._parse_id_var(any_token=False, tokens=self.UNNEST_OFFSET_ALIAS_TOKENS)
            alias = table.args.pop("alias", None) or exp.TableAlias(this=table.parts[-1].copy())
            offset = name or exp.to_identifier("offset")
            return exp.Unnest(expressions=[table.to_column()], alias=alias, offset=offset)
        return table

    def _parse_join(self, *args: Any, **options: Any) -> exp.Join | None:
        """sqlglot takes a bare JOIN with no condition for a CROSS JOIN."""
        is_bare = self._match(TokenType.JOIN, advance=False)
        join = super()._parse_join(*args, **options)
        if join and is_bare:
            join.set("kind", "INNER")
        return join


# A job's text is read for its dry run and for its run, and each sync repeats some queries.
@lru_cache(maxsize=64)
def tokenize(sql: str) -> list[Token]:
    try:
        tokens = _SqlTokenizer(dialect=_DIALECT).tokenize(sql)
    except TokenError as error:
        raise invalid_query(f"Syntax error: {error}") from error
    # Positional parameters are named by their place in the text, which a tree does not keep.
    result, count = [], 0
    for token in tokens:
        if token.text in ("==", "::") and token.token_type not in _QUOTED:
            raise invalid_query(f'Syntax error: Unexpected "{token.text}" at line {token.line}')
        if token.token_type == TokenType.PLACEHOLDER:
            place = (token.line, token.col, token.start, token.end)
            result.append(Token(TokenType.PARAMETER, "@", *place))
            token = Token(TokenType.VAR, f"?{count}", *place)
            count += 1
        # sqlglot reads the MODEL argument of only some functions. None of them can run here.
        if token.text.upper() != "MODEL" or not _MODEL_CALL.fullmatch(
            "".join(t.text for t in result[-4:])
        ):
            result.append(token)
    return result


@lru_cache(maxsize=512)
def parse(sql: str) -> Node:
    """The tree of a view's or a function's body. It is shared, so it must not be changed."""
    cursor = TokenCursor(sql)
    node = cursor.until(";").tree()
    cursor.accept(";")
    cursor.expect_end()
    return node


def split_path(text: str) -> list[str]:
    """Split at dots, except those in a project's domain, as in `example.com:project.d.t`."""
    domain, colon, rest = text.rpartition(":")
    first, *others = rest.split(".")
    return [domain + colon + first, *others]


def path_of(node: Node) -> list[str]:
    """The parts of a table's or a routine's name, however it was quoted."""
    if isinstance(node, exp.Table | exp.Column):
        return split_path(".".join(part.name for part in node.parts))
    if isinstance(node, exp.Dot):
        return path_of(node.this) + path_of(node.expression)
    return split_path(node.name)


def alias_of(table: Node) -> str:
    """A table's alias, or else the last part of its name. A path quoted whole gives none."""
    if table.alias and "." not in table.alias:
        return table.alias
    path = path_of(table)
    return "" if path[1:] and table.meta.get("quoted_table") else path[-1]


def type_from(node: Node) -> Type:
    name = node.this.name if isinstance(node.this, exp.DType) else "INTERVAL"
    if name in ("ARRAY", "RANGE") and len(node.expressions) == 1:
        element = type_from(node.expressions[0])
        if element.kind == "ARRAY":
            raise invalid_query("Arrays of arrays are not supported")
        return array_of(element) if name == "ARRAY" else range_of(element)
    if name == "STRUCT" and node.expressions:
        return struct_of(
            (m.name, type_from(m.args["kind"]))
            if isinstance(m, exp.ColumnDef)
            else ("", type_from(m))
            for m in node.expressions
        )
    if node.expressions:
        raise invalid_query("Parameterized types are not allowed in expressions")
    if (kind := _KINDS.get(name, name)) not in SCALARS:
        raise invalid_query(f"Type not found: {name}")
    return SCALARS[kind]


def allow_only(node: Node, *known: str) -> None:
    """Refuse a clause that would otherwise be silently ignored."""
    for key, value in node.args.items():
        if value and key not in known:
            raise UnsupportedError(f"{key.strip('_').upper()} in {node.key.upper()}")


class TokenCursor:
    """A position in a run of tokens. Keywords are matched in upper case."""

    def __init__(self, sql: str, tokens: list[Token] | None = None) -> None:
        self.sql = sql
        self.tokens = tokenize(sql) if tokens is None else tokens
        self.index = 0

    def __bool__(self) -> bool:
        return self.index < len(self.tokens)

    def copy(self) -> TokenCursor:
        return TokenCursor(self.sql, self.tokens[self.index :])

    def peek(self, ahead: int = 0) -> str:
        """The next keyword or punctuation; empty for quoted text and past the end."""
        if self.index + ahead >= len(self.tokens):
            return ""
        token = self.tokens[self.index + ahead]
        return "" if token.token_type in _QUOTED else token.text.upper()

    def take(self) -> str:
        if not self:
            raise self.error("more")
        self.index += 1
        return self.tokens[self.index - 1].text

    def accept(self, *words: str) -> bool:
        found = all(self.peek(i) == word for i, word in enumerate(words))
        self.index += len(words) * found
        return found

    def expect(self, *words: str) -> None:
        if not self.accept(*words):
            raise self.error(" ".join(words))

    def expect_end(self) -> None:
        if self:
            raise self.error("end of statement")

    def error(self, expected: str) -> ApiError:
        if not self:
            return invalid_query(f"Syntax error: Expected {expected} but got end of statement")
        token = self.tokens[self.index]
        found = f'"{token.text}" at [{token.line}:{token.col}]'
        return invalid_query(f"Syntax error: Expected {expected} but got {found}")

    def path(self) -> list[str]:
        """A dotted name, whose unquoted project may hold hyphens."""
        text = self.take()
        while self and self.tokens[self.index].start == self.tokens[self.index - 1].end + 1:
            if not re.fullmatch(r"[\w.-]*", self.peek()):
                break
            text += self.take()
        return split_path(text)

    def until(self, *stops: str) -> TokenCursor:
        """The tokens before the next stop word, or closing bracket, at this depth."""
        start, depth = self.index, 0
        while self:
            word = self.peek()
            if word == ";" and word in stops:
                break
            if depth == 0 and (word in stops or word in (")", "]")):
                break
            is_member = self.tokens[self.index - 1].token_type == TokenType.DOT
            depth += 0 if is_member else _NESTING.get(word, 0)
            self.index += 1
        return TokenCursor(self.sql, self.tokens[start : self.index])

    def rest(self) -> TokenCursor:
        rest, self.index = self.copy(), len(self.tokens)
        return rest

    def bracketed(self) -> TokenCursor:
        self.expect("(")
        inside = self.until()
        self.expect(")")
        return inside

    def each(self, read: Callable[[TokenCursor], T]) -> Iterator[T]:
        """Read a comma-separated list that fills this cursor."""
        while self:
            yield read(self)
            if not self.accept(","):
                self.expect_end()

    def text(self) -> str:
        """What remains, as its author wrote it."""
        return self.sql[self.tokens[self.index].start : self.tokens[-1].end + 1] if self else ""

    def commented_text(self) -> str:
        """What remains, with the comments that lead and trail it."""
        tokens, (first, after) = tokenize(self.sql), self._span()
        start = tokens[first - 1].end + 1 if first else 0
        return self.sql[start : tokens[after].start if after < len(tokens) else None].strip()

    def tree(self) -> Node:
        """Parse what remains as one statement or expression."""
        return _parse_span(self.sql, *self._span())

    def _span(self) -> tuple[int, int]:
        if not self:
            raise self.error("a statement or an expression")
        first = bisect_left(tokenize(self.sql), self.tokens[self.index].start, key=_START)
        return first, first + len(self.tokens) - self.index


@lru_cache(maxsize=64)
def _parse_span(sql: str, first: int, after: int) -> Node:
    try:
        trees = _SqlParser(dialect=_DIALECT).parse(tokenize(sql)[first:after], sql)
    except ParseError as error:
        fault = error.errors[0] if error.errors else {"description": error}
        place = f"[{fault.get('line')}:{fault.get('col')}]"
        raise invalid_query(f"Syntax error: {fault['description']} at {place}") from error
    except AttributeError as error:
        # sqlglot crashes on some incomplete literals, such as ARRAY<INT64> with no brackets.
        raise invalid_query("Syntax error: Incomplete expression") from error
    if len(trees) != 1 or trees[0] is None:
        raise invalid_query("Syntax error: Expected one statement or expression")
    return trees[0]
