"""A run's options and its ending, as plain values."""

from dataclasses import dataclass, field
from datetime import date, timedelta

RULED = ("orders", "customers")
FILTERS = {
    "MOD(id, 2) = 0": lambda row: row["id"] % 2 == 0,
    "MOD(total, 3) != 0": lambda row: row["total"] % 3 != 0,
}
MASKED_NOTE = "hidden"


@dataclass(frozen=True)
class Options:
    """`how` is "sync", "apply" or "script". `window` is the days before today that it covers.

    `force` adds the flags that lift the guards on deletions and direction to `allow_overwrite`.
    """

    how: str = "sync"
    where: str | None = None
    mask: bool = False
    window: int | None = None
    prune: bool = False
    exclude: str | None = None
    clone: bool = False
    as_of_now: bool = False
    backups: bool = False
    two_identities: bool = False
    allow_overwrite: bool = False
    force: bool = False

    @property
    def has_rule(self):
        return bool(self.where or self.mask)

    @property
    def prunes(self):
        return self.prune and self.window is not None

    def __str__(self):
        given = {name: value for name, value in vars(self).items() if value is not None}
        flags = (n if v is True else f"{n}={v!r}" for n, v in given.items() if v is not False)
        return " ".join([self.how, *(flag for flag in flags if not flag.startswith("how="))])


@dataclass(frozen=True)
class Run:
    source: str
    destination: str
    options: Options
    today: date

    def covers(self, day):
        window = self.options.window
        return window is None or self.today - timedelta(window) <= day <= self.today


@dataclass(frozen=True)
class Fault:
    """Something that a run refused or failed. A dataset's `name` is empty."""

    name: str
    code: str
    reason: str

    def __str__(self):
        return f"{self.name or 'the dataset'} [{self.code}]: {self.reason}"


@dataclass
class Ending:
    """How a run ended. It is `overtaken` if someone edited the destination after its plan."""

    ok: bool = False
    faults: list = field(default_factory=list)
    killed: bool = False
    overtaken: bool = False
    written: set = field(default_factory=set)
    undo: str | None = None

    def __str__(self):
        state = "killed" if self.killed else "exit 0" if self.ok else "exit 1"
        return "\n        ".join([state, *(() if self.killed else map(str, self.faults))])
