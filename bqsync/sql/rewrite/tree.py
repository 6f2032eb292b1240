"""Use sqlglot's syntax tree to decide whether each path in a query is a table or a column.

The parser gets each path as a single identifier that keeps its offset. So it never has to
split a name, and every node leads back to its place in the text.
"""

from collections.abc import Iterator
from dataclasses import replace

from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from bqsync.model.sql_parser import parse_bounded
from bqsync.sql.rewrite.clauses import ROW_CHANGES, AliasScope, Site, StatementPaths, implicit_alias
from bqsync.sql.rewrite.paths import DottedPath
from bqsync.sql.rewrite.words import Word

_BLOCKS = (exp.Select, exp.Update, exp.Delete, exp.Merge)
_MAX_DEPTH = 20
_REREADS_PER_TOKEN = 4

# For the path at each offset: its scope if it is a FROM item, or None if it is a column.
Roles = dict[int, AliasScope | None]


def correct(sql: str, words: list[Word], found: StatementPaths) -> StatementPaths:
    """Correct what `clauses` found by the tree of each query that parses, and keep the rest."""
    # sqlglot turns pipes into nested queries, whose scopes are not those of the text.
    if any(word.key == "|>" for word in words):
        return found
    paths = {path.start: path for path in found.others}
    paths |= {site.path.start: site.path for site in found.sites}
    # Parsing is most of the cost, and a query that reads only CTEs has nothing to decide.
    items = {site.path.start for site in found.sites if site.scope and site.path.is_dotted}
    roles: Roles = {}
    for query in _queries(words) if items else ():
        if any(word.start in items for word in query) and (tree := _parse(sql, query, paths)):
            roles |= _classify(tree, paths)

    sites, others = [], []
    for site in found.sites:
        scope = roles.get(site.path.start, site.scope)
        if scope or not site.scope:
            sites.append(replace(site, scope=scope) if site.scope else site)
        else:
            others.append(site.path)
    for path in found.others:
        if scope := roles.get(path.start):
            sites.append(Site(path, "table", scope=scope))
        else:
            others.append(path)
    return StatementPaths(sites, others, found.aliases)


def _queries(words: list[Word]) -> Iterator[list[Word]]:
    """Yield each outermost query. Each CTE comes separately, since CTEs share no aliases."""
    start = 0 if words and words[0].key in ROW_CHANGES else None
    depth = deepest = 0
    for at, word in enumerate(words):
        if start is None:
            if word.key == "FROM":
                return  # A query that begins with FROM: its subqueries cannot be parsed alone.
            if word.key == "SELECT":
                start, depth, deepest = at, 0, 0
        elif word.key in ("(", "["):
            depth += 1
            deepest = max(depth, deepest)
        elif word.key in (")", "]") and (depth := depth - 1) < 0:
            if deepest <= _MAX_DEPTH:
                yield words[start:at]
            start = None
    if start is not None and deepest <= _MAX_DEPTH:
        yield words[start:]


def _parse(sql: str, words: list[Word], paths: dict[int, DottedPath]) -> exp.Expr | None:
    tokens, end = [], 0
    for word in words:
        if word.start < end:
            continue
        token = word.token
        if (path := paths.get(word.start) or word.path) and path.is_dotted:
            end = path.end
            token = Token(TokenType.IDENTIFIER, "path", token.line, token.col, word.start, end - 1)
        tokens.append(token)
    try:
        return parse_bounded(tokens, sql, _REREADS_PER_TOKEN * len(tokens))[0]
    except Exception:
        # Besides ParseError, odd arguments to a function that sqlglot knows raise other errors.
        return None


def _classify(tree: exp.Expr, paths: dict[int, DottedPath]) -> Roles:
    roles: Roles = {}
    # Each node comes with its block's scope, and with how far a block inside it sees that scope.
    pending: list[tuple[exp.Expr, AliasScope, float]] = [(tree, AliasScope(), float("inf"))]
    while pending:
        node, scope, visible_until = pending.pop()
        if isinstance(node, exp.Column):
            roles[_offset(node.this)] = None
            continue
        if isinstance(node, _BLOCKS):
            scope, visible_until = AliasScope(scope, visible_until), float("inf")
        elif _is_from_item(node):
            path = paths.get(_offset(node.this)) if isinstance(node, exp.Table) else None
            if path:
                roles[path.start] = scope
            _declare(node, path, scope)
            visible_until = 0 if isinstance(node, exp.Subquery) else _first_offset(node)
        elif isinstance(node, exp.Join):
            visible_until = _first_offset(node.args.get("on"))
        pending.extend((child, scope, visible_until) for child in node.iter_expressions())
    return roles


def _is_from_item(node: exp.Expr) -> bool:
    if not isinstance(node, exp.Table | exp.Subquery | exp.Unnest):
        return False
    parent = node.parent
    if isinstance(parent, exp.Subquery):  # A join in brackets.
        return _is_from_item(parent)
    return node.arg_key in ("this", "using", "tables") and isinstance(
        parent, exp.From | exp.Join | exp.Update | exp.Delete | exp.Merge
    )


def _declare(item: exp.Expr, path: DottedPath | None, scope: AliasScope) -> None:
    alias = item.args.get("alias")
    # BigQuery's UNNEST(...) AS x names the element, which sqlglot stores as a column.
    name = alias and (alias.this or next(iter(alias.columns), None))
    if name:
        scope.declare(name.name.lower(), _offset(name))
    elif path:
        scope.declare(implicit_alias(path), path.start)
    elif isinstance(item, exp.Table):
        scope.declare(item.name.lower(), _offset(item.this))


def _offset(node: object) -> int:
    return int(node.meta_get("start", -1)) if isinstance(node, exp.Identifier) else -1


def _first_offset(node: exp.Expr | None) -> float:
    """An offset within the node, to tell the aliases before it from those after."""
    offsets = (_offset(inner) for inner in node.dfs()) if node else ()
    return next((offset for offset in offsets if offset >= 0), float("inf"))
