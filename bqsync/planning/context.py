"""What every part of the planner knows about the run."""

from dataclasses import dataclass

from bqsync.config.settings import Settings
from bqsync.model.actions import Query
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Inventory, Sides
from bqsync.model.plan import Prices
from bqsync.model.scratch import RunId
from bqsync.planning.desired import Translator


@dataclass(frozen=True, kw_only=True)
class Context:
    """`taken_over` names destinations that an earlier run left unfinished, and `uncopyable`
    destination tables that a copy job has just failed to fill.
    """

    settings: Settings
    inventory: Inventory
    translator: Translator
    run: RunId
    now: float
    taken_over: frozenset[DatasetName] = frozenset()
    uncopyable: frozenset[ObjectName] = frozenset()

    @property
    def crosses(self) -> bool:
        return self.inventory.sides[0].crosses

    @property
    def prices(self) -> Prices:
        spec = self.settings.spec
        return Prices(spec.price_per_tib, spec.transfer_price_per_gib if self.crosses else 0)


def source_query(settings: Settings, sides: Sides, sql: str) -> Query:
    key = settings.source_query_key or sides.source.default_key
    return Query(sql, sides.source.location, key)


def destination_query(settings: Settings, sides: Sides, sql: str) -> Query:
    key = settings.destination_query_key or sides.destination.default_key
    return Query(sql, sides.destination.location, key)
