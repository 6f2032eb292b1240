"""Every option of a run. Each is a flag, a `BQSYNC_*` variable and a key in `bqsync.toml`.

To add one, add a field to `Spec`, and run `make reference`. `Option` lists what it can declare.
The rest of bqsync reads it as `settings.NAME`.
"""

# `ParsedSpec` gives fields of `Spec` other types.
# mypy: disable-error-code="assignment"
from collections.abc import Collection, Mapping, Sequence
from dataclasses import InitVar, dataclass, field, replace
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any

from bqsync.config import parsers, values
from bqsync.config.options import REQUIRED, Option, Topic, option, options_of
from bqsync.config.patterns import Pattern
from bqsync.config.rules import Rule, parse_rule
from bqsync.model.names import DatasetName, Folder, ObjectName, Pair
from bqsync.model.objects import Kind


# fmt: off
@dataclass(frozen=True, kw_only=True)
class Spec:
    """What to sync, and how, in plain values. Each field is the option of the same name.

    `pairs` and `refs` are `SOURCE=DESTINATION` texts. `only`, if given, limits the run to these
    source objects, each `project.dataset.name` or a prefix of that ending in `*`. `check_depth`
    defaults to "all". Nothing is checked until the spec is used, and then everything that is wrong
    is reported at once. `include` and `exclude` add to the two `table_or_views_to_` fields.
    """

    # field() shows type checkers that this one has no default.
    pairs: Sequence[str] = field(metadata=option(
        REQUIRED, Topic.DATASETS,
        "Datasets, each project.dataset. 'p.*=q.*_eu' pairs all of a project's.",
        "SOURCE=DESTINATION", values.pairs, parse=parsers.pair_or_pattern, positional=True,
    ).metadata)
    refs: Sequence[str] = option(
        (), Topic.DATASETS,
        "A dataset that is not copied, but is renamed wherever it is mentioned.",
        "SRC=DST", values.pairs, parse=parsers.pair, alias="ref")
    reverse: bool = option(
        False, Topic.DATASETS,
        "Fail back: swap the pairs, buckets, locations, identities and mappings.",
        defines_copy=False)
    uris: Mapping[str, str] = option(
        {}, Topic.DATASETS,
        "Where the files of external tables and routines are at the destination, by folder.",
        "SRC=DST", values.pairs, parse=parsers.uri_prefix, alias="uri", defines_copy=False)
    connections: Mapping[str, str] = option(
        {}, Topic.DATASETS,
        "The destination's connection for a source's, each project.location.name.",
        "SRC=DST", values.pairs, parse=parsers.connection, alias="connection", defines_copy=False)
    exclude_datasets: Sequence[str] = option(
        (), Topic.DATASETS, "Let a * skip the source datasets whose name contains a match.",
        "REGEX", values.texts, parse=parsers.regex, defines_copy=False)
    src_location: str | None = option(
        None, Topic.DATASETS, "Let a * match only datasets in this location.",
        "LOCATION", parse=parsers.location, defines_copy=False)
    dst_location: str | None = option(
        None, Topic.DATASETS, "Create missing destination datasets in this location.",
        "LOCATION", parse=parsers.location, defines_copy=False)
    state_dataset: str | None = option(
        None, Topic.DATASETS, "Keep the ledger in this dataset. Default: in each destination.",
        "PROJECT.DATASET", parse=DatasetName.parse, allow_empty=False, defines_copy=False)

    src_bucket: str | None = option(
        None, Topic.TRANSFER,
        "A bucket in the source's location: name, gs://name or gs://name/prefix/.",
        "BUCKET", parse=Folder.parse, defines_copy=False)
    dst_bucket: str | None = option(
        None, Topic.TRANSFER, "A bucket in the destination's location.",
        "BUCKET", parse=Folder.parse, defines_copy=False)
    clone: bool = option(
        False, Topic.TRANSFER,
        "Within one location, make and refresh tables as zero-copy clones where possible.",
        defines_copy=False)

    copy_types: Collection[str] = option(
        ("TABLE", "VIEW", "ROUTINE", "MATERIALIZEDVIEW"), Topic.SELECTION,
        f"Any of {', '.join(parsers.KINDS)}; other kinds are left alone. Default: the first four.",
        "TYPES", values.texts, parse=parsers.kind, defines_copy=False)
    table_or_views_to_copy: Sequence[str] = option(
        (), Topic.SELECTION, "Only objects whose name contains a match.",
        "REGEX", values.texts, parse=parsers.regex, defines_copy=False, alias="include")
    table_or_views_to_exclude: Sequence[str] = option(
        (), Topic.SELECTION, "No objects whose name contains a match.",
        "REGEX", values.texts, parse=parsers.regex, defines_copy=False, alias="exclude")
    only: Collection[str] | None = option(
        None, Topic.SELECTION, "Only these source objects, each project.dataset.name.",
        "OBJECT", values.texts, parse=ObjectName.parse, allow_empty=False, defines_copy=False)

    rules: Sequence[Mapping[str, Any]] = option(
        (), Topic.READING, "The rows to copy and the columns to mask, for some tables.",
        "RULE", values.tables, parse=parse_rule, file_only=True)
    require_masks: bool = option(
        False, Topic.READING, "Refuse a table with a policy-tagged column that no rule masks.")
    require_rules: bool = option(
        False, Topic.READING,
        "Refuse a table with a column that no rule masks or keeps, even in a run with no masks.")
    allow_unmasked: bool = option(
        False, Topic.READING, "Allow a run that lacks a mask or a filter of the copy.")
    as_of: datetime | str | None = option(
        None, Topic.READING,
        "Read every table as it was at one instant: now, or a time such as 2025-01-31T09:00Z.",
        "now|TIME", parse=parsers.instant, allow_empty=False)

    check_depth: int | str | None = option(
        None, Topic.COMPARISON,
        "What a fingerprint covers. -2: row counts. -1: also time columns. 0: top-level "
        "columns. N: fields nested N deep. all: everything. Default: all.",
        "DEPTH", parse=parsers.depth, defines_copy=False)
    time_columns: str | None = option(
        None, Topic.COMPARISON,
        "Trust these columns to show a change; implies depth -1, which otherwise trusts "
        "updated_at and the like.",
        "REGEX", parse=parsers.regex, defines_copy=False)
    days_before_latest_day: int | None = option(
        None, Topic.COMPARISON,
        "Compare only this many days back from --latest-date; 0 is that day alone.",
        "N", values.integer, minimum=0, defines_copy=False)
    latest_date: date | str | None = option(
        None, Topic.COMPARISON,
        "The last day compared. Without this or the days, every partition is compared.",
        "YYYY-MM-DD", parse=parsers.day, defines_copy=False)
    window_shards: bool = option(
        False, Topic.COMPARISON,
        "Apply those days to tables whose name ends in a date too, such as events_20250101.",
        defines_copy=False)
    do_day_partition_deep_check: bool = option(
        False, Topic.COMPARISON, "Fingerprint even when metadata shows no change.",
        defines_copy=False)
    repair: bool = option(
        False, Topic.COMPARISON,
        "Hash every column, whatever the ledger says, and copy only the partitions that differ.",
        defines_copy=False, commands=("sync", "plan"))
    max_lag: timedelta | str | None = option(
        None, Topic.COMPARISON,
        "Exit 3 if a change at the source has waited longer than this, such as 6h.",
        "DURATION", parse=parsers.duration, allow_empty=False, defines_copy=False,
        commands=("status",))

    kms_keys: Mapping[str, str] = option(
        {}, Topic.PROTECTION, "The destination's key for a source key, each by its full name.",
        "SRC=DST", values.pairs, parse=parsers.kms_key, alias="kms_key")
    query_cmek: Sequence[str | None] = option(
        (), Topic.PROTECTION, "Keys for query results. Default: none, unless BigQuery demands one.",
        "SRC_KEY,DST_KEY", values.slots, parse=parsers.optional_kms_key, defines_copy=False)
    policy_tags: Mapping[str, str] = option(
        {}, Topic.PROTECTION,
        "The destination's policy tag for a source tag, each by its full name.",
        "SRC=DST", values.pairs, parse=parsers.policy_tag, alias="policy_tag")
    on_unmapped_tag: str | None = option(
        None, Topic.PROTECTION,
        "What to do with a tag that no mapping covers. Default: fail, but with no mapping "
        "at all, keep it within a location.",
        choices=("strip", "fail"))

    copy_data: bool = option(
        True, Topic.WRITING, "Copy rows, or structure only. Default: rows too.")
    remove_deleted_tables: bool = option(
        True, Topic.WRITING, "Drop copies whose source has gone. Default: drop them.",
        defines_copy=False)
    prune_outside_window: bool = option(
        False, Topic.WRITING,
        "Remove the partitions, and with --window-shards the shards, outside the date window.")
    expire_after: str | None = option(
        None, Topic.WRITING,
        "Let the copies expire this long after the last run, such as 3d.",
        "DURATION", parse=parsers.retention, allow_empty=False)
    access: str = option(
        "merge", Topic.WRITING,
        "merge copies access entries, and revokes those that bqsync gave. mirror also removes the "
        "destination's own entries, tags, keys and row policies. none leaves dataset access alone. "
        "Default: merge.",
        choices=("merge", "mirror", "none"))
    table_access: bool = option(
        False, Topic.WRITING,
        "Also copy the IAM grants of tables, views and routines, as --access says.")
    keep_labels: Sequence[str] = option(
        (), Topic.WRITING,
        "Leave the destination's labels as they are if their key contains a match.",
        "REGEX", values.texts, parse=parsers.regex)
    allow_public_access: bool = option(
        False, Topic.WRITING,
        "Copy grants to allUsers and allAuthenticatedUsers, and let private rows into a public "
        "dataset or bucket.")
    allow_unsafe_routines: bool = option(
        False, Topic.WRITING, "Create procedures that could write outside the destinations.")
    allow_overwrite: bool = option(
        False, Topic.WRITING,
        "Allow replacing and dropping what bqsync did not write, or was edited at the destination.",
        defines_copy=False)
    allow_shrink: Sequence[str] = option(
        (), Topic.WRITING, "Let tables whose name contains a match lose any share of their rows.",
        "REGEX", values.texts, parse=parsers.regex, defines_copy=False)
    allow_mass_delete: bool = option(
        False, Topic.WRITING,
        "Allow dropping or emptying most of a dataset's objects, or most of a table's "
        "partitions or rows.",
        defines_copy=False)
    max_delete: int | None = option(
        None, Topic.WRITING, "Refuse the deletions if there are more than this many.",
        "N", values.integer, minimum=0, defines_copy=False)
    max_shrink: float | None = option(
        None, Topic.WRITING,
        "Hold any table that would lose more than this share of its rows. Default: 90, for tables "
        "of 100 rows or more.",
        "PERCENT", values.percent, minimum=0, maximum=100, defines_copy=False)
    allow_reverse: bool = option(
        False, Topic.WRITING,
        "Allow syncing a copy back onto its source, although that has changed since.",
        defines_copy=False)

    impersonate_service_account: str | None = option(
        None, Topic.IDENTITY, "Act as this service account.",
        "EMAIL", parse=parsers.service_account, allow_empty=False, defines_copy=False)
    src_impersonate_service_account: str | None = option(
        None, Topic.IDENTITY, "Read the sources as this service account.",
        "EMAIL", parse=parsers.service_account, allow_empty=False, defines_copy=False)
    dst_impersonate_service_account: str | None = option(
        None, Topic.IDENTITY, "Write the destinations as this service account.",
        "EMAIL", parse=parsers.service_account, allow_empty=False, defines_copy=False)
    src_credentials: Path | str | None = option(
        None, Topic.IDENTITY, "Sign in to the sources with this key or federation file.",
        "FILE", values.path, allow_empty=False, defines_copy=False)
    dst_credentials: Path | str | None = option(
        None, Topic.IDENTITY, "Sign in to the destinations with this key or federation file.",
        "FILE", values.path, allow_empty=False, defines_copy=False)

    test_key: str | None = option(
        None, Topic.PROTECTION,
        "With --self-test: a key that BigQuery may use, in the source's location.",
        "KEY", parse=parsers.kms_key, defines_copy=False, commands=("doctor",))
    test_tag: str | None = option(
        None, Topic.PROTECTION,
        "With --self-test: a policy tag that you may read, in the source's location.",
        "TAG", parse=parsers.policy_tag, defines_copy=False, commands=("doctor",))

    backup_dataset: str | None = option(
        None, Topic.BACKUPS,
        "Back up each object here before it is changed or dropped; see bqsync restore.",
        "PROJECT.DATASET", parse=DatasetName.parse, allow_empty=False, defines_copy=False)
    keep_backups: str = option(
        "7d", Topic.BACKUPS, "How long backups last, such as 12h or 4w. Default: 7d.",
        "DURATION", parse=parsers.retention, defines_copy=False)

    analysis_project: str | None = option(
        None, Topic.JOBS, "The project that runs and pays for jobs. Default: the destination's.",
        "PROJECT", defines_copy=False)
    src_analysis_project: str | None = option(
        None, Topic.JOBS,
        "The project for jobs that only read a source. Default: as for other jobs; with two "
        "identities or a hashed mask, the source's.",
        "PROJECT", defines_copy=False)
    max_bytes_billed: int | None = option(
        None, Topic.JOBS, "Stop before the query that would take the run past this, such as 10GB.",
        "SIZE", values.size, minimum=0, defines_copy=False)
    price_per_tib: float = option(
        6.25, Topic.JOBS, "The price of queries, for estimates. Default: 6.25.",
        "DOLLARS", values.number, minimum=0, defines_copy=False)
    transfer_price_per_gib: float = option(
        0.05, Topic.JOBS,
        "The price of moving data between locations, for estimates. Default: 0.05.",
        "DOLLARS", values.number, minimum=0, defines_copy=False)
    max_load_bytes: int = option(
        2**40, Topic.JOBS,
        "Across locations, split a table into loads of at most this size. Default: 1TiB.",
        "SIZE", values.size, minimum=1, defines_copy=False)
    extract_bytes_per_day: int = option(
        50 * 2**40, Topic.JOBS, "The daily extract quota, for plans. Default: 50TiB.",
        "SIZE", values.size, minimum=1, defines_copy=False)
    concurrency: int = option(
        500, Topic.JOBS, "The most jobs to run at once. Default: 500.",
        "N", values.integer, minimum=1, defines_copy=False)
    endpoint: str | None = option(
        None, Topic.JOBS,
        "Send every call to this server, with no credentials; see bqsync sandbox.",
        "URL", allow_empty=False, defines_copy=False)

    include: InitVar[Sequence[str]] = ()
    exclude: InitVar[Sequence[str]] = ()

    def __post_init__(self, include: Sequence[str], exclude: Sequence[str]) -> None:
        for name, added in zip(FILTERS, (include, exclude), strict=True):
            if added:
                both = ([v] if isinstance(v, str) else v for v in (getattr(self, name), added))
                object.__setattr__(self, name, [item for items in both for item in items])


@dataclass(frozen=True, kw_only=True)
class ParsedSpec(Spec):
    """The same options once checked. Each that `parse` gives another type is listed again."""

    pairs: tuple[Pair, ...]
    refs: tuple[Pair, ...]
    exclude_datasets: tuple[Pattern, ...]
    state_dataset: DatasetName | None
    src_bucket: Folder | None
    dst_bucket: Folder | None
    copy_types: frozenset[Kind]
    table_or_views_to_copy: tuple[Pattern, ...]
    table_or_views_to_exclude: tuple[Pattern, ...]
    only: frozenset[ObjectName] | None
    rules: tuple[Rule, ...]
    check_depth: int | None
    time_columns: Pattern | None
    latest_date: date | None
    max_lag: timedelta | None
    keep_labels: tuple[Pattern, ...]
    allow_shrink: tuple[Pattern, ...]
    backup_dataset: DatasetName | None
    keep_backups: timedelta
    expire_after: timedelta | None


@dataclass(frozen=True, kw_only=True)
class DbtOptions:
    """A selection from a dbt project, which `load` turns into `Spec.only`."""

    dbt_manifest: Path | None = option(
        None, Topic.SELECTION,
        "Only the relations of a dbt project, from its target/manifest.json.",
        "FILE", values.path, allow_empty=False)
    dbt_select: Sequence[str] = option(
        (), Topic.SELECTION,
        "Narrow the manifest, as dbt's --select does.",
        "SELECTOR", values.words, allow_empty=False)
    dbt_exclude: Sequence[str] = option(
        (), Topic.SELECTION,
        "Leave relations of the manifest out, as dbt's --exclude does.",
        "SELECTOR", values.words, allow_empty=False)


@dataclass(frozen=True, kw_only=True)
class LogOptions:
    """Where the command line sends its logs. A Python program sets up logging itself."""

    log_level: str | None = option(
        None, Topic.LOGS,
        "DEBUG, INFO, WARNING or ERROR. Default: INFO; on a terminal, live progress "
        "takes the place of INFO lines.",
        "LEVEL", choices=("DEBUG", "INFO", "WARNING", "ERROR"))
    structured_logging: bool = option(
        False, Topic.LOGS, "Write logs as JSON lines, in the form that Cloud Run collects.")
    gcp_logging_monitoring: bool = option(
        False, Topic.LOGS, "Also send logs and totals to Cloud Logging. Needs the extra `logging`.")
# fmt: on


def _older_list(help: str) -> Any:
    return option((), Topic.OLDER, help, "LIST", values.slots)


@dataclass(frozen=True, kw_only=True)
class _OlderOptions:
    """The older tool's forms of some options, which `load` turns into ours."""

    src_project_datasets: Sequence[str] = _older_list("The pairs' sources.")
    dst_project_datasets: Sequence[str] = _older_list("The pairs' destinations.")
    src_ref_project_datasets: Sequence[str] = _older_list("Sources for --ref.")
    dst_ref_project_datasets: Sequence[str] = _older_list("Destinations for --ref.")
    src_policy_tags: Sequence[str] = _older_list("Sources for --policy-tag.")
    dst_policy_tags: Sequence[str] = _older_list("Destinations for --policy-tag.")
    copy_access: bool | None = option(None, Topic.OLDER, "--access merge, or --access none.")


SPEC_OPTIONS = options_of(Spec)
FILTERS = ("table_or_views_to_copy", "table_or_views_to_exclude")
OPTIONS = {
    name: replace(each, is_saved=True)
    for group in (Spec, DbtOptions, LogOptions, _OlderOptions)
    for name, each in options_of(group).items()
}
_BY_NAME_OR_ALIAS = OPTIONS | {each.key: each for each in OPTIONS.values()}


def find_option(spelling: str) -> Option | None:
    """Return the option that a flag, key or variable names, with dashes or underscores."""
    return _BY_NAME_OR_ALIAS.get(spelling.strip().lower().replace("-", "_"))


def run_option(name: str, **changes: Any) -> Any:
    """Declare one of these options for a command that takes no `Spec`, perhaps with other help."""
    return replace(OPTIONS[name], **changes).as_field()
