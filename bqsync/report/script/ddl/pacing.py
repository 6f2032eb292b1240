"""Keep a script within BigQuery's limit of five updates to a table in ten seconds."""

import re
from collections import Counter

from bqsync.report.script.ddl.parts import Ddl
from bqsync.sql.templates import render

_UPDATES, _SECONDS = 5, 10
_NAME = r"`((?:\\.|[^`\\])+)`"
# The start of each statement that bqsync writes and that counts. DML and row policies do not.
_UPDATE = re.compile(
    r"(?:IF EXISTS \(.*?\n\) THEN\s+)?"
    r"(?:(?:CREATE|ALTER|DROP) [A-Z ]*?(?:TABLE|VIEW)(?: IF(?: NOT)? EXISTS)?|LOAD DATA INTO"
    rf"|(?:GRANT|REVOKE) \S+ ON [A-Z ]+) {_NAME}(?: RENAME TO {_NAME})?",
    re.DOTALL,
)


def wait_statement() -> str:
    """Return a block that ends once the limit has passed. SQL has no sleep, so it is a loop."""
    return render("script/wait", updates=_UPDATES, seconds=_SECONDS)


class Pacer:
    """Counts a script's updates to each table. Statements are taken to need no time."""

    def __init__(self) -> None:
        self._updates: Counter[str] = Counter()

    def paced(self, parts: Ddl) -> Ddl:
        """Return the script's next statements, with a wait before a table's sixth update."""
        paced: Ddl = []
        for part in parts:
            tables = _updated(part) if isinstance(part, str) else []
            if any(self._updates[table] == _UPDATES for table in tables):
                paced.append(wait_statement())
                for table in tables:
                    del self._updates[table]
            self._updates.update(tables)
            paced.append(part)
        return paced


def _updated(statement: str) -> list[str]:
    """Return the tables that a statement updates. A rename counts for both of its names.

    >>> _updated("ALTER TABLE `p.d.old` RENAME TO `new`"), _updated("DELETE FROM `p.d.t`")
    (['p.d.old', 'p.d.new'], [])
    """
    if not (found := _UPDATE.match(statement)):
        return []
    table, renamed = found.groups()
    return [table, f"{table.rpartition('.')[0]}.{renamed}"] if renamed else [table]
