"""The check of a SQL expression that a user wrote in a rule."""

from functools import lru_cache

from sqlglot import exp

from bqsync.config.values import excerpt
from bqsync.model.sql_parser import DIALECT, parse_bounded

_MOST_SQL_CHARACTERS = 100_000
# Nested calls such as DATE(DATE(x)) are read again at each level, which long SQL cannot afford.
_REREADS_PER_TOKEN, _MOST_REREADS = 16, 100_000
_CLOCKS = (exp.CurrentDate, exp.CurrentDatetime, exp.CurrentTime, exp.CurrentTimestamp)
_BUILT_IN = ("AEAD", "HLL_COUNT", "KEYS", "KLL_QUANTILES", "NET", "SAFE")
_FORBIDDEN: dict[tuple[type[exp.Expression], ...], str] = {
    (exp.Rand, exp.Uuid): "is random, so no two reads would agree; use sample or hash",
    (exp.Parameter, exp.Placeholder): "has a query parameter",
}


def check_expression(what: str, text: object) -> bool:
    """Check text that must stay between its parentheses, and tell whether it is volatile.

    Raises ValueError, whose message begins with `what`.
    """
    if not isinstance(text, str) or len(text) > _MOST_SQL_CHARACTERS:
        raise ValueError(f"{what} must be text of at most {_MOST_SQL_CHARACTERS:,} characters")
    try:
        return _is_volatile(text)
    except ValueError as fault:
        raise ValueError(f"{what} {fault}") from None


# Many rules may repeat one expression.
@lru_cache(maxsize=8192)
def _is_volatile(text: str) -> bool:
    try:
        trees = _parse(text)
        (wrapped,) = _parse(f"SELECT ({text}\n)")
    except (TimeoutError, RecursionError):
        raise ValueError("is nested too deeply to be checked; simplify it") from None
    except Exception:
        # Besides ParseError, odd arguments to a function that sqlglot knows raise other errors.
        trees, wrapped = [], None
    tree = trees[0] if len(trees) == 1 and isinstance(wrapped, exp.Select) else None
    if not isinstance(tree, exp.Condition | exp.Subquery | exp.Interval | exp.AtTimeZone):
        raise ValueError(f"is not one SQL expression: {excerpt(text)}")
    for kinds, fault in _FORBIDDEN.items():
        if tree.find(*kinds):
            raise ValueError(fault)
    if any(not window.find_ancestor(exp.Select) for window in tree.find_all(exp.Window)):
        raise ValueError("has a window function, but partitions are read one by one")
    if any(len(call.expressions) != 1 for call in hash_calls(tree)):
        raise ValueError("must give hash() one argument")
    return tree.find(exp.Table, *_CLOCKS) is not None or _calls_stored_function(tree)


def parsed(text: str) -> exp.Expr:
    """Return the tree of an expression that passed the check. Its names have their positions."""
    (tree,) = _parse(text)
    assert tree is not None
    return tree


def _parse(sql: str) -> list[exp.Expr | None]:
    tokens = DIALECT.tokenize(sql)
    return parse_bounded(tokens, sql, min(_REREADS_PER_TOKEN * len(tokens), _MOST_REREADS))


def _calls_stored_function(tree: exp.Expr) -> bool:
    """Its definition can change while the rule's text does not. Its name has a dataset."""
    for call in tree.find_all(exp.Anonymous):
        parent = call.parent
        qualified = isinstance(parent, exp.Dot) and parent.expression is call
        if "." in call.name or (qualified and parent and parent.this.name.upper() not in _BUILT_IN):
            return True
    return False


def hash_calls(tree: exp.Expr) -> list[exp.Anonymous]:
    """Return the calls of `hash()`, the salted hash. BigQuery reserves the word."""
    calls = (call for call in tree.find_all(exp.Anonymous) if call.name.lower() == "hash")
    return [call for call in calls if not isinstance(call.parent, exp.Dot)]
