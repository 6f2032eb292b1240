"""Table snapshots. They are named, and never copied or dropped."""

from bqsync.kinds import Handler
from bqsync.model.matches import Match
from bqsync.model.plan import skipped
from bqsync.model.source import Source
from bqsync.planning.desired import Desired, Translator


class Snapshots(Handler):
    def desired(self, translator: Translator, match: Match, source: Source) -> Desired:
        raise skipped(
            "unsupported", "snapshots are not synced; restore it to a table to have it copied"
        )


HANDLER = Snapshots()
