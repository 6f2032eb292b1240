"""Property graphs. They are named, and never copied or dropped."""

from bqsync.kinds import Handler
from bqsync.model.matches import Match
from bqsync.model.plan import skipped
from bqsync.model.source import Source
from bqsync.planning.desired import Desired, Translator


class PropertyGraphs(Handler):
    has_grants = False

    def desired(self, translator: Translator, match: Match, source: Source) -> Desired:
        raise skipped(
            "unsupported",
            "property graphs are not synced; pass its `ddl` in INFORMATION_SCHEMA.PROPERTY_GRAPHS "
            "through bqsync rewrite, and run that",
        )


HANDLER = PropertyGraphs()
