"""The options of `lineage`, `usage`, `impact` and `profile`."""

from enum import StrEnum
from typing import Annotated, Any, NamedTuple

import typer

from bqsync.cli.common import OUTPUT
from bqsync.cli.run_options import Config, Target, log_settings, merge_settings
from bqsync.config.options import OPTIONS


class HistorySource(StrEnum):
    JOBS = "jobs"
    LOGGING = "logging"
    AUDIT_TABLES = "audit-tables"


class LineageFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    MERMAID = "mermaid"
    DOT = "dot"
    OPENLINEAGE = "openlineage"


class UsageFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    CSV = "csv"


def _history(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(
        flag, metavar=metavar, help=text, rich_help_panel="Job history", case_sensitive=False
    )


def _output(flag: str, text: str, **settings: Any) -> Any:
    return typer.Option(flag, help=text, rich_help_panel=OUTPUT, case_sensitive=False, **settings)


def _of_a_run(name: str, text: str = "") -> Any:
    """An option that a sync has too, with `text` where it needs other words here."""
    option = OPTIONS[name]
    return typer.Option(
        option.flag, metavar=option.metavar, help=text or option.help, rich_help_panel=option.topic
    )


Datasets = Annotated[
    list[str],
    typer.Argument(metavar="DATASET...", help="Each is project.dataset, or a whole project."),
]
Pairs = Annotated[
    list[str] | None, typer.Argument(metavar="SOURCE=DESTINATION...", help=OPTIONS["pairs"].help)
]
Refs = Annotated[list[str] | None, _of_a_run("refs")]
SourceLocation = Annotated[str | None, _of_a_run("src_location")]
DbtManifest = Annotated[
    str | None, _of_a_run("dbt_manifest", "A dbt project's target/manifest.json, for exposures.")
]
Since = Annotated[
    str | None,
    _history("--since", "TIME", "A date or time in UTC, or how long ago, as 7d. Default: 30d."),
]
Until = Annotated[str | None, _history("--until", "TIME", "The window's end. Default: now.")]
Projects = Annotated[
    list[str] | None,
    _history(
        "--project", "PROJECT", "A project whose jobs are read. Repeatable. Default: the datasets'."
    ),
]
Source = Annotated[HistorySource, _history("--source", None, "Where the history is read from.")]
AuditDatasets = Annotated[
    list[str] | None,
    _history("--audit-datasets", "P.D,...", "The datasets that audit logs are exported to."),
]
Regions = Annotated[
    list[str] | None,
    _history(
        "--region-qualifiers",
        "REGION,...",
        "The regions to scan. Default: the datasets' own, or region-us,region-eu for a project.",
    ),
]
DiscoverRegions = Annotated[
    bool,
    _history(
        "--region-qualifiers-auto-discovery", None, "Add the locations of the projects' datasets."
    ),
]
AllowUsers = Annotated[
    list[str] | None,
    _history("--pushdown-allow-usernames", "LIKE,...", "Read only these users' jobs."),
]
DenyUsers = Annotated[
    list[str] | None,
    _history("--pushdown-deny-usernames", "LIKE,...", "Leave out these users' jobs. Deny wins."),
]
UserPattern = Annotated[
    str | None,
    _history("--user-email-pattern", "REGEX", "Keep only the users whose address holds a match."),
]
AnalysisProject = Annotated[
    str | None,
    _of_a_run(
        "analysis_project", "The project that runs and pays for jobs. Default: the one read."
    ),
]
MaxBytesBilled = Annotated[
    str | None,
    _of_a_run("max_bytes_billed", "The most that all the queries together may bill, such as 10GB."),
]
Endpoint = Annotated[str | None, _of_a_run("endpoint")]
SqlOnly = Annotated[bool, _output("--sql-only", "Print the queries instead of running them.")]
Columns = Annotated[bool, _output("--columns", "Show columns too. JSON and CSV always hold them.")]
Top = Annotated[int, _output("--top", "How many queries to show.", metavar="N", min=0)]
Redact = Annotated[bool, _output("--redact", "Hide the literals and comments in queries.")]
LineageAs = Annotated[LineageFormat | None, _output("--format", "Default: text, a tree.")]
UsageAs = Annotated[UsageFormat | None, _output("--format", "Default: text.")]
Upstream = Annotated[
    str | None, typer.Option(metavar="OBJECT", help="Show only what feeds this object.")
]
Downstream = Annotated[
    str | None, typer.Option(metavar="OBJECT", help="Show only what this object feeds.")
]
ExitCode = Annotated[
    bool,
    typer.Option(
        "--exit-code", help="Exit 3 if the source was read or written since --since, as a gate."
    ),
]
Profiled = Annotated[
    str,
    typer.Argument(metavar="TABLE|DATASET", help="project.dataset.table, or project.dataset."),
]
PartitionDatetime = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Read the partition or shard of this time, not the latest."),
]
Approximate = Annotated[
    bool, typer.Option("--approximate", help="Estimate distinct values, for very large tables.")
]


class History(NamedTuple):
    """Which jobs to read. The names are those of `bqsync.insights.request.Request.parse`."""

    since: Since = None
    until: Until = None
    projects: Projects = None
    source: Source = HistorySource.JOBS
    audit_datasets: AuditDatasets = None
    regions: Regions = None
    discover_regions: DiscoverRegions = False
    allow_users: AllowUsers = None
    deny_users: DenyUsers = None
    user_pattern: UserPattern = None


class Shared(NamedTuple):
    """The options that a sync has too, and which may therefore be variables or saved settings."""

    analysis_project: AnalysisProject = None
    max_bytes_billed: MaxBytesBilled = None
    endpoint: Endpoint = None
    config: Config = None
    target: Target = None

    def settings(self, **more_flags: object) -> dict[str, Any]:
        """Return what is set anywhere, by option name. Raises UsageError."""
        flags = {k: v for k, v in self._asdict().items() if k in OPTIONS} | more_flags
        merged = merge_settings(flags, self.config, self.target, needs_pairs="pairs" in flags)
        log_settings(merged.origin, merged.warnings)
        return merged.settings
