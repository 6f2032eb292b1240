"""The result of `bqsync scan`: what each column holds, and the evidence."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Object
from bqsync.model.plan import Cost
from bqsync.model.schema import Path

UNKNOWN = "unknown"


@dataclass(frozen=True, kw_only=True)
class ColumnFinding:
    """One column or nested field. `kind` is None if nothing was found, and "unknown" if unread.

    It is `embedded` if it is free text or JSON that contains that kind, and `derived` if only
    lineage shows it. `share` is that of its
    distinct sampled values which match. `unread` says why its values could not be counted.
    """

    table: ObjectName
    path: Path
    kind: str | None = None
    embedded: bool = False
    derived: bool = False
    share: float | None = None
    sampled: int = 0
    evidence: tuple[str, ...] = ()
    unread: str | None = None

    @property
    def column(self) -> str:
        return ".".join(self.path)

    @property
    def is_personal(self) -> bool:
        return self.kind not in (None, UNKNOWN)


@dataclass(frozen=True, kw_only=True)
class ScanResult:
    """Every column that was looked at. `failures` name the tables whose columns are not known.

    `tables` are those that were looked at, and `ignore_case` says by dataset if case matters.
    """

    columns: tuple[ColumnFinding, ...]
    estimate: Cost
    cost: Cost
    failures: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    tables: tuple[Object, ...] = field(default=(), repr=False)
    ignore_case: Mapping[DatasetName, bool] = field(default_factory=dict, repr=False)

    @property
    def ok(self) -> bool:
        """Whether every column was judged."""
        return not self.failures and all(found.kind != UNKNOWN for found in self.columns)


@dataclass(frozen=True, kw_only=True)
class WrittenRules:
    """What `--write` added to a config file. `undecided` says what it left to the user, and why."""

    file: str
    masked: int
    kept: int
    undecided: tuple[str, ...]
    warnings: tuple[str, ...]
