"""Objects of a type that is newer than this bqsync. They are named, and never copied or dropped."""

from bqsync.kinds import Handler
from bqsync.model.matches import Match
from bqsync.model.plan import skipped
from bqsync.model.source import Source
from bqsync.planning.desired import Desired, Translator


class Unknown(Handler):
    def desired(self, translator: Translator, match: Match, source: Source) -> Desired:
        raise skipped("unsupported", "bqsync does not know this kind of object")


HANDLER = Unknown()
