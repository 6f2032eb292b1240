"""`bqsync lineage`, `usage`, `impact` and `profile`."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer

from bqsync.cli import insights_options as options
from bqsync.cli.common import DbtManifest, Endpoint, Json, Refs, print_document
from bqsync.cli.insights_options import HistorySource, LineageFormat, UsageFormat
from bqsync.config import values
from bqsync.errors import UsageError
from bqsync.model.names import DatasetName, ObjectName, Pair

if TYPE_CHECKING:
    from bqsync.insights.coverage import Coverage
    from bqsync.insights.lineage import Lineage
    from bqsync.insights.sources.readings import Statement
    from bqsync.insights.survey import Survey


def lineage(
    context: typer.Context,
    datasets: options.Datasets,
    upstream: options.Upstream = None,
    downstream: options.Downstream = None,
    since: options.Since = None,
    until: options.Until = None,
    projects: options.Projects = None,
    source: options.Source = HistorySource.JOBS,
    audit_datasets: options.AuditDatasets = None,
    regions: options.Regions = None,
    discover_regions: options.DiscoverRegions = False,
    allow_users: options.AllowUsers = None,
    deny_users: options.DenyUsers = None,
    user_pattern: options.UserPattern = None,
    billing_project: options.BillingProject = None,
    max_bytes_billed: options.MaxBytesEach = None,
    endpoint: Endpoint = None,
    output: options.LineageAs = None,
    columns: options.Columns = False,
    sql_only: options.SqlOnly = False,
    as_json: Json = False,
) -> None:
    """Show which tables and columns feed which, from job history and definitions.

    Example:
      bqsync lineage shop.sales --upstream shop.sales.revenue --columns
    """
    from bqsync.insights.answers import find_lineage
    from bqsync.insights.formats.documents import lineage_document

    as_json = _wants_json(output, as_json)
    with _survey(context, datasets) as survey:
        if sql_only:
            return _print_readings("lineage", survey, as_json)
        above, below = (_object(name, list(survey.datasets)) for name in (upstream, downstream))
        found = find_lineage(survey, upstream=above, downstream=below)
    if as_json:
        print_document(lineage_document(found, survey.coverage))
    elif output in (None, LineageFormat.TREE):
        _print_answer(_tree(found, above, below, columns), survey.coverage)
    else:
        _print_export(_export(found, output, survey.coverage), survey.coverage)
    raise typer.Exit(int(survey.coverage.has_failed))


def usage(
    context: typer.Context,
    datasets: options.Datasets,
    since: options.Since = None,
    until: options.Until = None,
    projects: options.Projects = None,
    source: options.Source = HistorySource.JOBS,
    audit_datasets: options.AuditDatasets = None,
    regions: options.Regions = None,
    discover_regions: options.DiscoverRegions = False,
    allow_users: options.AllowUsers = None,
    deny_users: options.DenyUsers = None,
    user_pattern: options.UserPattern = None,
    billing_project: options.BillingProject = None,
    max_bytes_billed: options.MaxBytesEach = None,
    endpoint: Endpoint = None,
    output: options.UsageAs = None,
    columns: options.Columns = False,
    top: options.Top = 10,
    redact: options.Redact = False,
    sql_only: options.SqlOnly = False,
    as_json: Json = False,
) -> None:
    """Show who reads and writes each table and column, and the most run queries.

    Example:
      bqsync usage shop.sales --since 90d --project shop --project shop-bi
    """
    from bqsync.insights.answers import find_usage
    from bqsync.insights.formats import documents, spreadsheet, terminal

    as_json = _wants_json(output, as_json)
    with _survey(context, datasets) as survey:
        if sql_only:
            return _print_readings("usage", survey, as_json)
        found = find_usage(survey, top=top, redacted=redact)
    if as_json:
        print_document(documents.usage_document(found, survey.coverage))
    elif output is UsageFormat.CSV:
        _print_export([spreadsheet.usage_csv(found).removesuffix("\n")], survey.coverage)
    else:
        _print_answer(terminal.usage_lines(found, columns=columns), survey.coverage)
    raise typer.Exit(int(survey.coverage.has_failed))


def impact(
    context: typer.Context,
    pairs: options.Pairs,
    refs: Refs = None,
    dbt_manifest: DbtManifest = None,
    exit_code: options.ExitCode = False,
    since: options.Since = None,
    until: options.Until = None,
    projects: options.Projects = None,
    source: options.Source = HistorySource.JOBS,
    audit_datasets: options.AuditDatasets = None,
    regions: options.Regions = None,
    discover_regions: options.DiscoverRegions = False,
    allow_users: options.AllowUsers = None,
    deny_users: options.DenyUsers = None,
    user_pattern: options.UserPattern = None,
    billing_project: options.BillingProject = None,
    max_bytes_billed: options.MaxBytesEach = None,
    endpoint: Endpoint = None,
    top: options.Top = 5,
    redact: options.Redact = False,
    sql_only: options.SqlOnly = False,
    as_json: Json = False,
) -> None:
    """Show what a move would break, and whether anyone still uses the source.

    Example:
      bqsync impact shop.sales=shop-eu.sales_eu --dbt-manifest target/manifest.json
      bqsync impact shop.sales=shop-eu.sales_eu --since 14d --exit-code
    """
    from bqsync.config.dbt import read_manifest
    from bqsync.insights.answers import find_impact
    from bqsync.insights.formats import documents, terminal

    if exit_code and (since is None or sql_only):
        raise UsageError(
            "--exit-code checks the history since a time: give --since, not --sql-only"
        )
    moves, mappings = _pairs(pairs), _pairs(refs or ())
    if same := [str(pair.source) for pair in moves if pair.source == pair.destination]:
        raise UsageError(f"{same[0]} is its own destination; name another dataset")
    manifest = read_manifest(dbt_manifest) if dbt_manifest else None
    with _survey(context, [str(pair.source) for pair in moves]) as survey:
        if sql_only:
            return _print_readings("impact", survey, as_json)
        found = find_impact(
            survey, moves, refs=mappings, manifest=manifest, top=top, redacted=redact
        )
    coverage = survey.coverage
    if as_json:
        print_document(documents.impact_document(found, coverage))
    else:
        _print_answer(terminal.impact_lines(found, coverage), coverage)
    if exit_code:
        raise typer.Exit(3 if found.is_in_use else int(not coverage.is_complete))
    raise typer.Exit(int(coverage.has_failed))


def profile(
    target: options.Profiled,
    partition_datetime: options.PartitionDatetime = None,
    max_bytes_billed: options.MaxBytesInAll = "100GiB",
    approximate: options.Approximate = False,
    billing_project: options.BillingProject = None,
    endpoint: Endpoint = None,
    sql_only: options.SqlOnly = False,
    as_json: Json = False,
) -> None:
    """Show each column's nulls, distinct values, range, mean and deviation.

    Only the latest partition or date shard of a table is read.

    Example:
      bqsync profile shop.sales.orders --partition-datetime 2025-01-31
    """
    from bqsync.gcp.connection import connect
    from bqsync.insights.formats import documents, terminal
    from bqsync.insights.profile.choice import parse_target
    from bqsync.insights.profile.run import Profiler
    from bqsync.insights.request import parse_project, parse_time

    name, limit = parse_target(target), _size(max_bytes_billed)
    when = parse_time("--partition-datetime", partition_datetime) if partition_datetime else None
    project = parse_project(billing_project or name.project)
    with connect(project, endpoint) as connection:
        profiler = Profiler(connection, project, limit, when=when, approximate=approximate)
        scans, found = profiler.scans(name), profiler.profile
        if sql_only:
            statements = [scan.statement for scan in scans if scan.statement]
            return _print_statements("profile", statements, found.failures, as_json)
        profiler.run(scans)
    if as_json:
        print_document(documents.profile_document(found))
    else:
        _echo(terminal.profile_lines(found))
    raise typer.Exit(int(bool(found.failures)))


@contextmanager
def _survey(context: typer.Context, targets: Sequence[str]) -> Iterator["Survey"]:
    """Open what the job history options name. They are the same in three commands."""
    from bqsync.gcp.connection import connect
    from bqsync.insights.request import Request
    from bqsync.insights.survey import Survey

    given: dict[str, Any] = context.params
    lists = ("projects", "audit_datasets", "regions", "allow_users", "deny_users")
    singles = ("source", "discover_regions", "since", "until", "user_pattern", "billing_project")
    settings: dict[str, Any] = {name: given[name] or () for name in lists}
    settings |= {name: given[name] for name in singles}
    limit = None if given["max_bytes_billed"] is None else _size(given["max_bytes_billed"])
    request = Request.parse(targets, max_bytes_billed=limit, **settings)
    with connect(request.billing_project or request.projects[0], given["endpoint"]) as connection:
        yield Survey(connection, request)


def _wants_json(output: str | None, as_json: bool) -> bool:
    if as_json and output not in (None, "json"):
        raise UsageError(f"--json and --format {output} disagree; give one of them")
    return as_json or output == "json"


def _size(text: str) -> int:
    try:
        if (size := values.size(text)) is None:
            raise ValueError("is not a size; write it as 10GB")
    except ValueError as error:
        raise UsageError(f"--max-bytes-billed: {text!r} {error}") from None
    return size


def _pairs(texts: Iterable[str]) -> list[Pair]:
    return [Pair.parse(item) for text in texts for item in text.split(",")]


def _object(text: str | None, datasets: Sequence[DatasetName]) -> ObjectName | None:
    """With one dataset named, its own name and its project may be left out."""
    if text and len(datasets) == 1 and text.count(".") < 2 and ":" not in text:
        text = f"{datasets[0].project if '.' in text else datasets[0]}.{text}"
    return None if text is None else ObjectName.parse(text)


def _tree(
    found: "Lineage", above: ObjectName | None, below: ObjectName | None, columns: bool
) -> list[str]:
    from bqsync.insights.formats.diagrams import tree

    return list(tree(found, upward=bool(above and not below), columns=columns)) or [
        "No lineage seen."
    ]


def _export(found: "Lineage", output: LineageFormat | None, coverage: "Coverage") -> Iterable[str]:
    from bqsync.insights.formats import diagrams, open_lineage

    if output is LineageFormat.OPENLINEAGE:
        return map(json.dumps, open_lineage.events(found, coverage.until))
    return diagrams.dot(found) if output is LineageFormat.DOT else diagrams.mermaid(found)


def _print_answer(lines: Iterable[str], coverage: "Coverage") -> None:
    from bqsync.insights.formats.terminal import coverage_lines

    _echo([*lines, "", *coverage_lines(coverage)])


def _print_export(lines: Iterable[str], coverage: "Coverage") -> None:
    """Another program reads stdout, so the coverage goes to stderr."""
    from bqsync.insights.formats.terminal import coverage_lines

    _echo(lines)
    _echo(coverage_lines(coverage), err=True)


def _print_readings(command: str, survey: "Survey", as_json: bool) -> None:
    statements = [reading.statement for reading in survey.readings()]
    _echo((f"warning: {each}" for each in survey.coverage.blind_spots), err=True)
    _print_statements(command, statements, survey.coverage.failures, as_json)


def _print_statements(
    command: str, statements: Sequence["Statement"], failures: list[str], as_json: bool
) -> None:
    from bqsync.insights.formats import documents, terminal

    if as_json:
        print_document(documents.statements_document(command, statements, failures))
    else:
        _echo(terminal.statement_lines(statements))
        _echo(failures, err=True)
    raise typer.Exit(int(bool(failures)))


def _echo(lines: Iterable[str], *, err: bool = False) -> None:
    for line in lines:
        typer.echo(line, err=err)
