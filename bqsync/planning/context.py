"""What the planner knows about a run, and about the runner that will carry out the plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from bqsync.compare.changes import Changes
from bqsync.config.settings import Settings
from bqsync.model.matches import Match
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Inventory, Object, Sides
from bqsync.model.plan import Outcome, Prices, Subject, UnsyncableError
from bqsync.model.schema import Json, policy_tags
from bqsync.model.scratch import RunId
from bqsync.model.source import Source
from bqsync.planning.desired import Desired, Translator
from bqsync.planning.saved.file import Intentions
from bqsync.read.resources import fields_of, normal_table

_DEFAULTS = {"defaultCollation": "collation", "defaultRoundingMode": "rounding mode"}


@dataclass(frozen=True, kw_only=True)
class Runner:
    """What can be done by whatever carries a plan out. The executor can do all; SQL can do none."""

    # Copy, extract and load jobs, the moving of files, and staging that is checked by the API.
    starts_jobs: bool = True
    # Any patch, policy tags, access lists, and the deletion of a partition by its decorator.
    calls_api: bool = True
    # It runs straight after the comparison, so that fingerprints can decide what moves.
    trusts_fingerprints: bool = True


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
    runner: Runner = Runner()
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
        settings = self.settings
        return Prices(
            settings.price_per_tib, settings.transfer_price_per_gib if self.crosses else 0
        )


@dataclass(frozen=True, kw_only=True)
class ObjectSync:
    """One object to sync, as its handler gets it.

    It is not known yet who wrote the `unproven` partitions. Planning adds the `changes` that the
    handler's comparison found, and `newer_base`, a table under it that is or will be newer than it.
    """

    context: Context
    match: Match
    source: Source
    desired: Desired
    unproven: Sequence[str] = ()
    changes: Changes | None = None
    newer_base: str | None = None


def no_sql(why: str) -> UnsyncableError:
    return UnsyncableError("no-sql", f"{why}; leave this table to `bqsync sync`")


def check_protection_by_sql(source: Source, desired: Json, existing: Object | None) -> None:
    """Refuse to move rows that a script could not protect, in staging and at the destination."""
    if policy_tags([*source.fields, *fields_of(desired), *(existing.fields if existing else ())]):
        raise no_sql("it has policy tags, which SQL cannot set")
    if source.row_policies is None:
        raise no_sql("its row policies could not be read")


def check_defaults_by_sql(sides: Sides, desired: Json) -> None:
    """Refuse to create a table whose columns would take a default that its source's lack."""
    for key, what in _DEFAULTS.items():
        if sides.destination.get(key) and not desired.get(key):
            raise no_sql(f"DDL would give its columns the dataset's default {what}")


def why_no_alter(*, destination: Object, desired: Json) -> str:
    """Name a change that the API makes in place, but SQL only by a rebuild."""
    old = normal_table(destination.resource)
    if old.get("clustering") != desired.get("clustering"):
        return "its clustering changed, which SQL cannot alter"
    members = {column["name"].lower(): column.get("fields") for column in fields_of(old)}
    for column in fields_of(desired):
        if members.get(column["name"].lower()) not in (None, column.get("fields")):
            return f"the fields of {column['name']} changed, which SQL cannot alter"
    return ""
