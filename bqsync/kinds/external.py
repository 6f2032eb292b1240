"""External tables. They have a table's columns and tags, and are replaced as views are."""

from bqsync.kinds.table import desired_table
from bqsync.kinds.view import Views
from bqsync.model.matches import Match
from bqsync.model.plan import skipped
from bqsync.model.source import Source
from bqsync.planning import security
from bqsync.planning.desired import Desired, Translator


class ExternalTables(Views):
    def desired(self, translator: Translator, match: Match, source: Source) -> Desired:
        if match.sides.crosses:
            raise skipped(
                "regional",
                "its files and connection stay in the source's location; "
                "copy the files, and define the table over them",
            )
        security.check_external(match)
        return desired_table(translator, match, source)


HANDLER = ExternalTables()
