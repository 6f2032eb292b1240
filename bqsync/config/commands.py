"""The options of the commands that take no `Spec`: `apply`, `restore` and the self-test."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import Any

from bqsync.config import values
from bqsync.config.options import Topic, option, options_of
from bqsync.config.settings import Settings, check_options
from bqsync.config.spec import LogOptions, Spec, find_option, run_option
from bqsync.errors import UsageError
from bqsync.model.names import DatasetName, same_location

LAST = "last"


# The user has asked for the old state, and what that replaces is backed up in turn.
_RESTORING = {
    "remove_deleted_tables": False,
    "allow_mass_delete": True,
    "allow_overwrite": True,
    "allow_reverse": True,
}


@dataclass(frozen=True, kw_only=True)
class Caller:
    """Who runs a plan, and on which server. None of this is ever saved, or read from a plan."""

    impersonate_service_account: str | None = run_option("impersonate_service_account")
    src_impersonate_service_account: str | None = run_option("src_impersonate_service_account")
    dst_impersonate_service_account: str | None = run_option("dst_impersonate_service_account")
    src_credentials: Path | str | None = run_option("src_credentials")
    dst_credentials: Path | str | None = run_option("dst_credentials")
    endpoint: str | None = run_option("endpoint")


@dataclass(frozen=True, kw_only=True)
class ApplyOptions(Caller):
    """The caller, and the settings of jobs. Those that are None stay as they were saved."""

    analysis_project: str | None = run_option(
        "analysis_project", help="The project that runs and pays for jobs. Default: the plan's."
    )
    src_analysis_project: str | None = run_option(
        "src_analysis_project",
        help="The project for jobs that only read a source. Default: the plan's.",
    )
    max_bytes_billed: int | None = run_option(
        "max_bytes_billed", help="A limit such as 10GB. If the plan has a lower one, that holds."
    )
    concurrency: int | None = run_option(
        "concurrency", default=None, help="The most jobs to run at once. Default: the plan's."
    )


def with_options(saved: Spec, options: Mapping[str, Any]) -> Spec:
    """Return the saved settings with the caller's options. Raises UsageError for any others."""
    if others := [name for name in options if name not in options_of(ApplyOptions)]:
        raise UsageError(*(why_refused(name) or f"unknown option {name!r}" for name in others))
    given = {name: value for name, value in options.items() if value is not None}
    if isinstance(given.get("max_bytes_billed"), int) and saved.max_bytes_billed is not None:
        given["max_bytes_billed"] = min(given["max_bytes_billed"], saved.max_bytes_billed)
    return replace(saved, **given)


def why_refused(spelling: str) -> str | None:
    """Say why `apply` does not take this option, if it is one of a sync's."""
    name = spelling.lstrip("-")
    option = find_option(name) or find_option(name.removeprefix("no-"))
    if option is None or option.name in {**options_of(ApplyOptions), **options_of(LogOptions)}:
        return None
    return f"{spelling} would change what was reviewed; give it to `bqsync plan --out` instead"


# fmt: off
@dataclass(frozen=True, kw_only=True)
class RestoreSpec:
    """What to restore, in plain values. Each field is the option of the same name.

    `run` is a run's id, or "last" for the latest sync. `only`, if given, limits the restore to
    these objects, each by its full name at the destination.
    """

    run: str | None = option(
        None, Topic.ARGUMENTS,
        "The run to undo, or last for the latest sync. Without it, the runs are listed.",
        "RUN", positional=True)
    backup_dataset: str | None = run_option(
        "backup_dataset", help="The dataset that holds the backups.")
    state_dataset: str | None = run_option(
        "state_dataset", help="The dataset that holds the ledger, if the syncs name one.")
    keep_backups: str = run_option(
        "keep_backups", help="How long to keep the backups of what is replaced. Default: 7d.")
    only: Sequence[str] | None = option(
        None, Topic.SELECTION, "Only these objects of the destination, each project.dataset.name.",
        "OBJECT", values.texts, allow_empty=False)
    to: str | None = option(
        None, Topic.DATASETS,
        "Put the old state in this dataset, which is created if need be, and change no other.",
        "PROJECT.DATASET", allow_empty=False)
    allow_unmasked: bool = run_option(
        "allow_unmasked", help="Allow replacing a masked table by a backup that is not masked.")
    allow_public_access: bool = run_option(
        "allow_public_access", help="Allow a backup dataset that is public.")
    query_cmek: Sequence[str | None] = run_option("query_cmek")
    impersonate_service_account: str | None = run_option("impersonate_service_account")
    dst_impersonate_service_account: str | None = run_option("dst_impersonate_service_account")
    dst_credentials: Path | str | None = run_option("dst_credentials")
    analysis_project: str | None = run_option("analysis_project")
    max_bytes_billed: int | None = run_option("max_bytes_billed")
    concurrency: int = run_option("concurrency")
    endpoint: str | None = run_option("endpoint")
# fmt: on


def restore_settings(spec: RestoreSpec, today: date) -> Settings:
    """Return the settings of a restore. Raises UsageError.

    They have no pairs yet, since only the backups say what the destinations are.
    """
    # Both sides of a restore lie in the destination's location.
    options = vars(spec) | _RESTORING | {"query_cmek": tuple(spec.query_cmek)[-1:]}
    settings, problems = check_options(options, today)
    if not spec.backup_dataset:
        problems.append("give --backup-dataset, the dataset that holds the backups")
    if spec.only is not None and not spec.only:
        problems.append("--only names no object; name one, or leave it out to restore all")
    if problems:
        raise UsageError(*problems)
    return replace(settings, is_restore=True)


@dataclass(frozen=True, kw_only=True)
class SelfTestSpec:
    """Where to run the self-test. Each field but `project` is the option of the same name.

    Scratch datasets lie in `src_location`, or else in the US. A `dst_location` adds the
    cross-region routes. `assumptions`, if given, limits the test to those with these ids.
    """

    project: str
    assumptions: Sequence[str] = ()
    src_location: str | None = None
    dst_location: str | None = None
    src_bucket: str | None = None
    dst_bucket: str | None = None
    test_key: str | None = None
    test_tag: str | None = None
    connections: Mapping[str, str] = field(default_factory=dict)
    impersonate_service_account: str | None = None
    dst_impersonate_service_account: str | None = None
    dst_credentials: Path | str | None = None
    analysis_project: str | None = None
    max_bytes_billed: int | None = None
    price_per_tib: float = Spec.price_per_tib
    endpoint: str | None = None

    @property
    def location(self) -> str:
        return self.src_location or "US"

    @property
    def second_location(self) -> str | None:
        return None if same_location(self.dst_location or "", self.location) else self.dst_location


def self_test_settings(spec: SelfTestSpec, today: date) -> Settings:
    """Return the settings that the self-test's syncs start from. Raises UsageError.

    They have no pairs yet. The destination's identity acts on both sides, since it creates both.
    """
    source = {
        "src_credentials": spec.dst_credentials,
        "src_impersonate_service_account": spec.dst_impersonate_service_account,
    }
    settings, problems = check_options(vars(spec) | source, today)
    if not _is_project(spec.project):
        problems.append(f"--self-test: {spec.project!r} is not a project; give a project's id")
    if problems:
        raise UsageError(*problems)
    return settings


def _is_project(text: str) -> bool:
    try:
        return DatasetName.parse(f"{text}.any").project == text
    except UsageError:
        return False
