"""sqlglot's parser for BigQuery, with a limit on its backtracking."""

from sqlglot import exp
from sqlglot.dialects.bigquery import BigQuery
from sqlglot.parsers.bigquery import BigQueryParser
from sqlglot.tokenizer_core import Token

DIALECT = BigQuery()


class _BoundedParser(BigQueryParser):
    rereads_left = 0

    def _retreat(self, index: int) -> None:
        self.rereads_left -= self._index - index
        if self.rereads_left < 0:
            raise TimeoutError  # Not a ParseError, which would only prompt another try.
        super()._retreat(index)


def parse_bounded(tokens: list[Token], sql: str, rereads: int) -> list[exp.Expr | None]:
    """Parse statements. Raises TimeoutError after reading `rereads` tokens a second time.

    Without the limit, DATE(DATE(...)) and STRUCT(STRUCT(...)) take exponential time.
    """
    parser = _BoundedParser(dialect=DIALECT, error_message_context=0)
    parser.rereads_left = rereads
    return parser.parse(tokens, sql)
