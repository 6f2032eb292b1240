"""Every option of a run, defined once for flags, variables, the config file and the reference."""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from bqsync.config import values


class Topic(StrEnum):
    """The panel of the help in which an option is shown."""

    DATASETS = "Datasets"
    TRANSFER = "Across locations"
    SELECTION = "Selection"
    COMPARISON = "Comparison"
    PROTECTION = "Keys and tags"
    WRITING = "Writing and its guards"
    JOBS = "Jobs and cost"
    LOGS = "Logs"
    OLDER = "The older tool's"


class Option(NamedTuple):
    """`name` is the field of `Spec`, where there is one. `singular` is the flag, if it differs."""

    name: str
    topic: Topic
    read: Callable[[object], object]
    metavar: str
    help: str
    singular: str = ""

    @property
    def key(self) -> str:
        return self.singular or self.name

    @property
    def flag(self) -> str:
        return "--" + self.key.replace("_", "-")

    @property
    def is_switch(self) -> bool:
        return self.read is values.switch

    @property
    def is_list(self) -> bool:
        return self.read in (values.texts, values.slots, values.words, values.pairs)


# fmt: off
_TABLE = (
    Option("pairs", Topic.DATASETS, values.pairs, "SOURCE=DESTINATION",
           "Datasets, each project.dataset. 'p.*=q.*_eu' pairs all of a project's."),
    Option("refs", Topic.DATASETS, values.pairs, "SRC=DST",
           "A dataset that is not copied, but is renamed wherever it is mentioned.", "ref"),
    Option("src_location", Topic.DATASETS, values.text, "LOCATION",
           "Let a * match only datasets in this location."),
    Option("dst_location", Topic.DATASETS, values.text, "LOCATION",
           "Create missing destination datasets in this location."),

    Option("src_bucket", Topic.TRANSFER, values.text, "BUCKET",
           "A bucket in the source's location: name, gs://name or gs://name/prefix/."),
    Option("dst_bucket", Topic.TRANSFER, values.text, "BUCKET",
           "A bucket in the destination's location."),

    Option("copy_types", Topic.SELECTION, values.texts, "TYPES",
           "Any of TABLE, VIEW, ROUTINE and MATERIALIZEDVIEW; other kinds are left alone. "
           "Default: all four."),
    Option("table_or_views_to_copy", Topic.SELECTION, values.texts, "REGEX",
           "Only objects whose name contains a match."),
    Option("table_or_views_to_exclude", Topic.SELECTION, values.texts, "REGEX",
           "No objects whose name contains a match."),
    Option("only", Topic.SELECTION, values.texts, "OBJECT",
           "Only these source objects, each project.dataset.name."),
    Option("dbt_manifest", Topic.SELECTION, values.text, "FILE",
           "Only the relations of a dbt project, from its target/manifest.json."),
    Option("dbt_select", Topic.SELECTION, values.words, "SELECTOR",
           "Narrow the manifest by name or tag:, with + for parents and children."),

    Option("check_depth", Topic.COMPARISON, values.text, "DEPTH",
           "What a fingerprint covers. -2: row counts. -1: also time columns. 0: top-level "
           "columns. N: fields nested N deep. all: everything. Default: -1, and all for verify."),
    Option("time_columns", Topic.COMPARISON, values.text, "REGEX",
           "The columns hashed at depth -1. "
           "Default: modifi.*time|update.*time|creat.*time|version."),
    Option("days_before_latest_day", Topic.COMPARISON, values.integer, "N",
           "Compare only this many days back from --latest-date; 0 is that day alone."),
    Option("latest_date", Topic.COMPARISON, values.text, "YYYY-MM-DD",
           "The last day compared. With neither this nor the days, every partition is."),
    Option("do_day_partition_deep_check", Topic.COMPARISON, values.switch, "",
           "Fingerprint even when metadata shows no change."),

    Option("kms_keys", Topic.PROTECTION, values.pairs, "SRC=DST",
           "The destination's key for a source key, each by its full name.", "kms_key"),
    Option("query_cmek", Topic.PROTECTION, values.slots, "SRC_KEY,DST_KEY",
           "Keys for query results. Default: each dataset's own."),
    Option("policy_tags", Topic.PROTECTION, values.pairs, "SRC=DST",
           "The destination's policy tag for a source tag, each by its full name.", "policy_tag"),
    Option("on_unmapped_tag", Topic.PROTECTION, values.choice("strip", "fail"), "strip|fail",
           "What to do with a tag that no mapping covers. Default: fail if there is a mapping; "
           "otherwise keep within a location and strip across locations."),

    Option("copy_data", Topic.WRITING, values.switch, "",
           "Copy rows, or structure only. Default: rows too."),
    Option("remove_deleted_tables", Topic.WRITING, values.switch, "",
           "Drop selected objects that the source lacks. Default: drop them."),
    Option("access", Topic.WRITING, values.choice("merge", "mirror", "none"), "merge|mirror|none",
           "Dataset access entries: merge adds, mirror also removes, none leaves them alone. "
           "Default: merge."),
    Option("allow_public_access", Topic.WRITING, values.switch, "",
           "Copy grants to allUsers and allAuthenticatedUsers."),
    Option("allow_unsafe_routines", Topic.WRITING, values.switch, "",
           "Create procedures that could still write to the source."),
    Option("allow_mass_delete", Topic.WRITING, values.switch, "",
           "Allow dropping most of a dataset's objects, or most of a table's partitions."),
    Option("max_delete", Topic.WRITING, values.integer, "N",
           "Refuse the deletions if there are more than this many."),

    Option("analysis_project", Topic.JOBS, values.text, "PROJECT",
           "The project that runs and pays for jobs. Default: the destination's."),
    Option("max_bytes_billed", Topic.JOBS, values.size, "SIZE",
           "Stop before the query that would take the run past this, such as 10GB."),
    Option("price_per_tib", Topic.JOBS, values.number, "DOLLARS",
           "The price of queries, for estimates. Default: 6.25."),
    Option("transfer_price_per_gib", Topic.JOBS, values.number, "DOLLARS",
           "The price of moving data between locations, for estimates. Default: 0.05."),
    Option("concurrency", Topic.JOBS, values.integer, "N",
           "The most jobs to run at once. Default: 500."),
    Option("endpoint", Topic.JOBS, values.text, "URL",
           "Send every call to this server, with no credentials; see bqsync sandbox."),

    Option("log_level", Topic.LOGS, values.choice("DEBUG", "INFO", "WARNING", "ERROR"), "LEVEL",
           "DEBUG, INFO, WARNING or ERROR. Default: INFO; on a terminal, live progress "
           "takes the place of INFO lines."),
    Option("structured_logging", Topic.LOGS, values.switch, "",
           "Write logs as JSON lines, in the form that Cloud Run collects."),
    Option("gcp_logging_monitoring", Topic.LOGS, values.switch, "",
           "Also send logs and totals to Cloud Logging. Needs the extra `logging`."),

    Option("src_project_datasets", Topic.OLDER, values.slots, "LIST", "The pairs' sources."),
    Option("dst_project_datasets", Topic.OLDER, values.slots, "LIST", "Their destinations."),
    Option("src_ref_project_datasets", Topic.OLDER, values.slots, "LIST", "Sources for --ref."),
    Option("dst_ref_project_datasets", Topic.OLDER, values.slots, "LIST", "Their destinations."),
    Option("src_policy_tags", Topic.OLDER, values.slots, "LIST", "Sources for --policy-tag."),
    Option("dst_policy_tags", Topic.OLDER, values.slots, "LIST", "Their destinations."),
    Option("copy_access", Topic.OLDER, values.switch, "", "--access merge, or --access none."),
)
# fmt: on

OPTIONS = {option.name: option for option in _TABLE}
_BY_ANY_NAME = OPTIONS | {option.key: option for option in _TABLE}


def find_option(spelling: str) -> Option | None:
    """Return the option that a flag, key or variable names, with dashes or underscores."""
    return _BY_ANY_NAME.get(spelling.strip().lower().replace("-", "_"))
