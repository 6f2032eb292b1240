"""The options of a restore."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from datetime import date
from pathlib import Path

from bqsync.config import values
from bqsync.config.checks import NO_PAIRS, check
from bqsync.config.options import Topic, option
from bqsync.config.settings import Settings
from bqsync.config.spec import SPEC_OPTIONS, Spec, run_option
from bqsync.errors import UsageError

LAST = "last"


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
    """Return the settings of the sync that a restore amounts to. Raises UsageError.

    They have no pairs yet, since only the backups say what the destinations are.
    """
    shared = {f.name: getattr(spec, f.name) for f in fields(spec) if f.name in SPEC_OPTIONS}
    # Both sides of a restore lie in the destination's location.
    shared["query_cmek"] = tuple(spec.query_cmek)[-1:]
    as_sync = Spec(
        **shared,
        pairs=(),
        check_depth="all",
        remove_deleted_tables=False,
        # The user has asked for the old state, and what it replaces is backed up in turn.
        allow_mass_delete=True,
        allow_overwrite=True,
        allow_reverse=True,
    )
    settings, problems = check(as_sync, today)
    problems.remove(NO_PAIRS)
    if not spec.backup_dataset:
        problems.append("give --backup-dataset, the dataset that holds the backups")
    if spec.only is not None and not spec.only:
        problems.append("--only names no object; name one, or leave it out to restore all")
    if problems:
        raise UsageError(*problems)
    return replace(settings, is_restore=True)
