"""The options of `lineage`, `usage`, `impact` and `profile`."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from bqsync.cli.common import OUTPUT


class HistorySource(StrEnum):
    JOBS = "jobs"
    LOGGING = "logging"
    AUDIT_TABLES = "audit-tables"


class LineageFormat(StrEnum):
    TREE = "tree"
    JSON = "json"
    MERMAID = "mermaid"
    DOT = "dot"
    OPENLINEAGE = "openlineage"


class UsageFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


def _history(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Job history")


def _output(flag: str, text: str, **settings: Any) -> Any:
    return typer.Option(flag, help=text, rich_help_panel=OUTPUT, **settings)


Datasets = Annotated[
    list[str],
    typer.Argument(metavar="DATASET...", help="Each is project.dataset, or a whole project."),
]
Pairs = Annotated[
    list[str], typer.Argument(metavar="SRC=DST...", help="The moves, each side project.dataset.")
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
BillingProject = Annotated[
    str | None,
    typer.Option(metavar="PROJECT", help="Where bqsync's queries run. Default: the project read."),
]
MaxBytesEach = Annotated[
    str | None,
    typer.Option(metavar="SIZE", help="Let no query of the history bill more than this, as 10GB."),
]
MaxBytesInAll = Annotated[
    str, typer.Option(metavar="SIZE", help="The most that all the queries together may bill.")
]
SqlOnly = Annotated[bool, _output("--sql-only", "Print the queries instead of running them.")]
Columns = Annotated[bool, _output("--columns", "Show columns too. JSON and CSV always hold them.")]
Top = Annotated[int, _output("--top", "How many queries to show.", metavar="N", min=0)]
Redact = Annotated[bool, _output("--redact", "Hide the literals and comments in queries.")]
LineageAs = Annotated[LineageFormat | None, _output("--format", "Default: tree.")]
UsageAs = Annotated[UsageFormat | None, _output("--format", "Default: table.")]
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
