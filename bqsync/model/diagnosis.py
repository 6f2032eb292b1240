"""What `doctor` and its self-test found. In a `bool | None`, None means not tested."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from bqsync.model.names import DatasetName, Folder, Pair
from bqsync.model.plan import Cost, Outcome, Subject

Side = Literal["source", "destination"]


@dataclass(frozen=True, slots=True)
class Caller:
    """Who acts on one side. `member` is as IAM names it, or None if BigQuery would not say."""

    side: Side
    member: str | None


@dataclass(frozen=True, kw_only=True, slots=True)
class Permission:
    """A permission that one side's caller needs on a project, a dataset or a bucket.

    `role` has it. One that is not `required` costs the run only its `purpose`.
    """

    name: str
    resource: str | DatasetName | Folder
    side: Side
    purpose: str
    role: str
    required: bool = True
    held: bool | None = None


@dataclass(frozen=True, slots=True)
class Resource:
    """A bucket, key or policy tag that the run would use."""

    kind: Literal["bucket", "key", "policy tag"]
    name: str
    use: str
    usable: bool | None


@dataclass(frozen=True, slots=True)
class Billed:
    """The most that the run would bill for one object."""

    subject: Subject
    bytes_billed: int
    bytes_moved: int
    dollars: float
    route: str


@dataclass(frozen=True, slots=True)
class Quota:
    """How much of a daily quota the run would use, in the project or table that it counts for."""

    name: str
    scope: str
    needed: int
    limit: int
    is_bytes: bool = False

    @property
    def exceeded(self) -> bool:
        return self.needed > self.limit


@dataclass(frozen=True, slots=True)
class Finding:
    """A problem or a warning. `fix` is a shell command, or "add" and the options to add."""

    message: str
    fix: str | None = None


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    """Whether a sync could run. `estimate` is None if the problems prevented a plan."""

    pairs: tuple[Pair, ...]
    callers: tuple[Caller, ...]
    permissions: tuple[Permission, ...]
    resources: tuple[Resource, ...]
    skipped: tuple[Outcome, ...]
    billed: tuple[Billed, ...]
    quotas: tuple[Quota, ...]
    problems: tuple[Finding, ...]
    warnings: tuple[Finding, ...]
    estimate: Cost | None
    spent: Cost

    @property
    def ok(self) -> bool:
        return not self.problems


class Result(StrEnum):
    HELD = "held"
    FAILED = "failed"
    NOT_TRIED = "not tried"


@dataclass(frozen=True, kw_only=True)
class Trial:
    """The result for one assumption.

    `reason` never holds a name or a value. `detail` is an error's own message, which may. A trial
    is `prevented` if an error that says nothing about the assumption kept it from being tried.
    """

    id: str
    claim: str
    if_wrong: str
    result: Result
    reason: str = ""
    detail: str = ""
    prevented: bool = False


@dataclass(frozen=True, kw_only=True)
class SelfTestPreview:
    """The most that a self-test will create, and roughly the most that it will bill."""

    checks: int
    datasets: int
    name_pattern: DatasetName
    locations: tuple[str, ...]
    folders: tuple[Folder, ...]
    expiry_hours: int
    estimate: Cost


@dataclass(frozen=True, kw_only=True)
class SelfTest:
    """What a self-test found. `left` holds what it could not remove, each with a command."""

    trials: tuple[Trial, ...]
    cost: Cost
    interrupted: bool = False
    left: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether all that could be tried with these options held, and nothing is left."""
        faults = any(t.result is Result.FAILED or t.prevented for t in self.trials)
        return not (faults or self.interrupted or self.left)

    def count(self, result: Result) -> int:
        return sum(trial.result == result for trial in self.trials)
