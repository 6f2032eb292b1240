"""What every part of the planner knows about the run."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from bqsync.config.settings import Settings
from bqsync.model.intentions import Intentions
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Inventory
from bqsync.model.plan import Outcome, Prices, Subject
from bqsync.model.scratch import RunId
from bqsync.planning.desired import Translator


@dataclass(frozen=True, kw_only=True)
class Context:
    """The planner's input: the settings, both sides as they were read, and the run's history.

    `taken_over` names destinations that an earlier run left unfinished. `uncopyable` names
    destination tables for which BigQuery has just refused a copy job, and `unclonable` says why
    others' clones have just failed. `earlier` holds the outcomes of this run's earlier rounds.
    If a `saved` plan is being applied, nothing may go beyond it. For a restore, `copy_of` has the
    source of each object that was a copy when it was backed up, by `Match.key`.
    """

    settings: Settings
    inventory: Inventory
    translator: Translator
    run: RunId
    now: float
    taken_over: frozenset[DatasetName] = frozenset()
    uncopyable: frozenset[ObjectName] = frozenset()
    unclonable: Mapping[ObjectName, str] = field(default_factory=dict)
    earlier: Mapping[Subject, Outcome] = field(default_factory=dict)
    saved: Intentions | None = None
    copy_of: Mapping[Subject, ObjectName] = field(default_factory=dict)

    @property
    def crosses(self) -> bool:
        return self.inventory.sides[0].crosses

    @property
    def prices(self) -> Prices:
        spec = self.settings.spec
        return Prices(spec.price_per_tib, spec.transfer_price_per_gib if self.crosses else 0)
