"""The use cases. They never print or exit: they return values, raise BqsyncError, and log."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import Any

from bqsync import diffing, verification
from bqsync.backups.restore import RestorePipeline
from bqsync.backups.restore_point import find_backups
from bqsync.backups.store import BackupRun
from bqsync.config import values
from bqsync.config.commands import RestoreSpec, SelfTestSpec, self_test_settings, with_options
from bqsync.config.dbt import read_manifest
from bqsync.config.history import (
    HistorySettings,
    HistorySpec,
    ProfileSpec,
    parse_pairs,
    parse_unseen,
)
from bqsync.config.reversal import reversed_options
from bqsync.config.settings import Settings, check
from bqsync.config.spec import Spec
from bqsync.diagnosis.assumptions.scratch import Workspace
from bqsync.diagnosis.doctor import diagnose
from bqsync.diagnosis.self_test import chosen_assumptions, preview_self_test, run_self_test
from bqsync.diagnosis.setup import location_groups as find_location_groups
from bqsync.diagnosis.setup import setup_of, with_mappings
from bqsync.errors import UsageError
from bqsync.gcp.connection import Credentials, connect, today
from bqsync.gcp.credentials import AnyCredentials, SideCredentials, identities
from bqsync.gcp.log_sink import cloud_logging as cloud_logging
from bqsync.insights.history.reader import HistoryReader
from bqsync.insights.impact import Impact, expand_pair, find_impact
from bqsync.insights.lineage import Lineage, find_lineage
from bqsync.insights.personal import command as personal
from bqsync.insights.profile.profiler import Profile, Profiler, ProfileSettings
from bqsync.insights.queries import QueryPreview
from bqsync.insights.usage import Usage, find_usage
from bqsync.migration.stages import cutover_spec, run_cutover
from bqsync.model.cutover import Cutover
from bqsync.model.diagnosis import Diagnosis, SelfTest, SelfTestPreview, Trial
from bqsync.model.diff import Diff
from bqsync.model.fingerprints import ALL_COLUMNS
from bqsync.model.names import Pair
from bqsync.model.objects import Sides
from bqsync.model.plan import Cost, Plan, Prices
from bqsync.model.proof import Proof
from bqsync.model.results import SyncResult
from bqsync.model.scan import ScanResult, WrittenRules
from bqsync.model.scratch import RunId
from bqsync.model.setup import LocationGroup, Setup
from bqsync.model.status import Status
from bqsync.planning.saved.file import read_plan, write_plan
from bqsync.planning.saved.intentions import saved_plan_of
from bqsync.read.inventory import read_inventory
from bqsync.read.permissions import with_permission_warnings
from bqsync.read.preflight import preflight
from bqsync.read.source import Purpose
from bqsync.run.destroy import run_destroy
from bqsync.run.detach import run_detach
from bqsync.run.opening import open_base_session, open_restore_session, open_session
from bqsync.run.pipeline import ApplyPipeline, Pipeline
from bqsync.run.status import read_status
from bqsync.run.sync import Sync
from bqsync.script.plans import plan_for_review, plan_for_script, plan_in_full, read_replaced_iam
from bqsync.script.render import Script, render_script
from bqsync.script.with_data import render_with_data
from bqsync.session.session import OnProgress, Session


def sync(
    spec: Spec,
    credentials: AnyCredentials | None = None,
    *,
    on_progress: OnProgress | None = None,
    stop: Event | None = None,
) -> SyncResult:
    """Make each destination match its source, continuing if one object fails.

    Setting `stop` ends the run early and cleanly. Raises UsageError for a bad spec, and another
    BqsyncError if the run cannot begin; otherwise the result's `ok` says how it went.
    """
    with open_session(spec, credentials, on_progress, stop) as session:
        return Sync(session).run()


def plan(
    spec: Spec,
    credentials: AnyCredentials | None = None,
    *,
    scan: bool = True,
    on_progress: OnProgress | None = None,
    out: Path | str | None = None,
) -> Plan:
    """Return what `sync` would do, and change nothing. Without `scan`, read no table data either.

    With `out`, the plan is also saved in that file, for `apply`.
    """
    with open_session(spec, credentials, on_progress) as session:
        datasets = preflight(session, moves_rows=spec.copy_data)
        pipeline = Pipeline(session, Purpose.SYNC if scan else Purpose.PREVIEW)
        context = pipeline.read(datasets)
        made = pipeline.plan(context)
        if out is not None:
            saved = saved_plan_of(context, made)
            # Its settings are swapped already. This tells `apply` to swap the identities too.
            write_plan(Path(out), replace(saved, spec=replace(saved.spec, reverse=spec.reverse)))
        return with_permission_warnings(session, made, context.inventory)


def apply(
    file: Path | str,
    credentials: AnyCredentials | None = None,
    *,
    on_progress: OnProgress | None = None,
    stop: Event | None = None,
    **options: object,
) -> SyncResult:
    """Carry out the plan saved in `file`, and nothing more. Otherwise this is like `sync`.

    `options` are those of `bqsync apply`, such as `impersonate_service_account` or `concurrency`.
    Raises UsageError for any other option, and for a file that is damaged or of a later version.
    For a plan made with `reverse`, give the identities as they were given to `plan`.
    """
    saved = read_plan(Path(file))
    spec = with_options(saved.spec, options)
    if spec.reverse:
        options = reversed_options(options, two_identities=bool(identities(spec, credentials)[1]))
        spec = with_options(replace(saved.spec, reverse=False), options)
        if isinstance(sided := credentials, SideCredentials):
            credentials = SideCredentials(source=sided.destination, destination=sided.source)
    if saved.used_endpoint and not spec.endpoint:
        raise UsageError(f"{file} was planned with --endpoint, which is never saved; give it again")
    with open_session(spec, credentials, on_progress, stop) as session:
        return replace(Sync(session, ApplyPipeline(session, saved)).run(), is_apply=True)


def render_sql(
    spec: Spec,
    credentials: AnyCredentials | None = None,
    *,
    with_data: bool = False,
    full: bool = False,
) -> Script:
    """Return the plan as SQL. Writes nothing, and gives the same text for the same input.

    `with_data` moves the rows in SQL too. `full` gives every definition, whatever the destination
    holds now.
    """
    if with_data and full:
        raise UsageError("--with-data and --full do not go together; choose one")
    if full:
        with open_session(
            replace(spec, copy_data=False), credentials, depth=ALL_COLUMNS
        ) as session:
            return _script(session, plan_in_full(session))
    with open_session(spec, credentials) as session:
        if with_data:
            made, context = plan_for_script(session)
            return render_with_data(made, context, read_replaced_iam(session, made))
        return _script(session, plan_for_review(session))


def verify(
    spec: Spec, credentials: AnyCredentials | None = None, *, on_progress: OnProgress | None = None
) -> Proof:
    """Compare each destination with its source, whatever made the copy. Writes nothing."""
    with open_session(spec, credentials, on_progress, depth=ALL_COLUMNS) as session:
        return verification.verify(session)


def diff(
    spec: Spec,
    credentials: AnyCredentials | None = None,
    *,
    on_progress: OnProgress | None = None,
    **options: Any,
) -> Diff:
    """Return the rows that differ. `spec.pairs` has two tables, or pairs. Writes to no dataset.

    `options` are `key`, `ignore`, `where`, `tolerance`, `limit`, `show_protected` and
    `dbt_manifest`, which here only gives keys.
    """
    with diffing.open_request(spec, credentials, on_progress, options) as request:
        return diffing.diff(*request)


def diff_queries(spec: Spec, credentials: AnyCredentials | None = None, **options: Any) -> str:
    """Return the first queries that `diff` would send. Reads no table data."""
    with diffing.open_request(spec, credentials, None, options) as request:
        return diffing.first_queries(*request)


def restore(
    spec: RestoreSpec,
    credentials: AnyCredentials | None = None,
    *,
    on_progress: OnProgress | None = None,
    stop: Event | None = None,
) -> SyncResult:
    """Put back what a run changed or dropped, from its backups. Otherwise this is like `sync`."""
    with open_restore_session(spec, credentials, on_progress, stop) as session:
        pipeline = RestorePipeline(session, spec.run, spec.to)
        return Sync(pipeline.session, pipeline).run()


def plan_restore(
    spec: RestoreSpec,
    credentials: AnyCredentials | None = None,
    *,
    on_progress: OnProgress | None = None,
) -> Plan:
    """Return what `restore` would do, and write nothing."""
    with open_restore_session(spec, credentials, on_progress) as session:
        pipeline = RestorePipeline(session, spec.run, spec.to)
        return pipeline.plan(pipeline.read(preflight(pipeline.session, moves_rows=True)))


def list_backups(spec: RestoreSpec, credentials: AnyCredentials | None = None) -> list[BackupRun]:
    """Return the runs that the spec's backup dataset can undo, oldest first."""
    with open_restore_session(spec, credentials) as session:
        return find_backups(session).runs()


def status(
    spec: Spec, credentials: AnyCredentials | None = None, *, on_progress: OnProgress | None = None
) -> Status:
    """Return how far each destination is behind its source. Reads metadata only."""
    with open_session(spec, credentials, on_progress, needs_sources=False) as session:
        return read_status(session)


def doctor(
    spec: Spec, credentials: AnyCredentials | None = None, *, on_progress: OnProgress | None = None
) -> Diagnosis:
    """Return what is in the way of a sync, with fixes. Writes nothing, and scans no table."""
    with open_session(spec, credentials, on_progress) as session:
        return diagnose(session)


def location_groups(spec: Spec, credentials: AnyCredentials | None = None) -> list[LocationGroup]:
    """Return the spec's pairs in groups that can each be one run."""
    with open_session(spec, credentials) as session:
        return find_location_groups(session)


def setups(spec: Spec, credentials: AnyCredentials | None = None) -> list[Setup]:
    """Return each such group with the buckets and mappings that it needs. Writes nothing."""
    with open_session(spec, credentials) as session:
        found = [setup_of(session, group) for group in find_location_groups(session)]
    for index, setup in enumerate(found):
        if (group := setup.group).source != group.destination:
            pairs = [str(pair) for pair in group.pairs]
            part = replace(spec, pairs=pairs, src_location=None, dst_location=group.destination)
            found[index] = with_mappings(setup, session.settings, read_sources(part, credentials))
    return found


def self_test(
    spec: SelfTestSpec,
    credentials: Credentials | None = None,
    *,
    on_start: Callable[[SelfTestPreview], None] = lambda _: None,
    on_trial: Callable[[Trial], None] = lambda _: None,
    stop: Event | None = None,
) -> SelfTest:
    """Try bqsync's assumptions about BigQuery, in scratch datasets that it then removes.

    `on_start` is called before anything is created, and `on_trial` with each result.
    """
    settings, assumptions = self_test_settings(spec, today()), chosen_assumptions(spec.assumptions)
    identity, _ = identities(settings, credentials)
    with connect(
        spec.project, spec.endpoint, identity, needs_storage=bool(settings.buckets), stop=stop
    ) as connection:
        workspace = Workspace(
            spec=spec,
            settings=settings,
            connection=connection,
            run=RunId.new(connection.clock.now()),
            sync=lambda each: sync(each, credentials, stop=connection.stop),
            verify=lambda each: verify(each, credentials),
        )
        on_start(preview_self_test(workspace, assumptions))
        return run_self_test(workspace, assumptions, on_trial)


def detach(
    spec: Spec,
    credentials: Credentials | None = None,
    *,
    undo: bool = False,
    dry_run: bool = False,
    stop: Event | None = None,
) -> SyncResult:
    """Refuse all later syncs into each destination. Needs no source.

    `undo` lets syncs write to it again. With `dry_run`, the outcomes are only planned.
    """
    with open_session(spec, credentials, stop=stop, needs_sources=False) as session:
        return run_detach(session, undo=undo, dry_run=dry_run)


def cutover(
    spec: Spec,
    credentials: AnyCredentials | None = None,
    *,
    rehearse: bool = False,
    on_progress: OnProgress | None = None,
    stop: Event | None = None,
) -> Cutover:
    """Sync once more, verify, check that the source is at rest, and detach, until one fails.

    With `rehearse` nothing is detached. What either form proves is recorded, and is not hashed
    again while it stays unchanged.
    """
    with open_session(cutover_spec(spec), credentials, on_progress, stop) as session:
        return run_cutover(session, rehearse=rehearse)


def destroy(
    spec: Spec,
    credentials: AnyCredentials | None = None,
    *,
    yes: bool = False,
    stop: Event | None = None,
) -> SyncResult:
    """Remove what each pair wrote. Without `yes`, the outcomes are only planned."""
    # It reads no source, so it needs no rules and no salt.
    with open_session(
        replace(spec, rules=()), credentials, stop=stop, needs_sources=False
    ) as session:
        return run_destroy(session, dry_run=not yes)


def scan(
    spec: Spec,
    credentials: AnyCredentials | None = None,
    *,
    dry_run: bool = False,
    on_estimate: Callable[[Cost], None] = lambda _: None,
) -> ScanResult:
    """Return which columns hold personal data. `spec.pairs` may also name datasets or tables.

    `on_estimate` is called before any value is read. With `dry_run`, none is.
    """
    return personal.run_scan(spec, credentials, on_estimate, dry_run=dry_run)


def write_rules(
    found: ScanResult, spec: Spec, file: Path | str, *, target: str = ""
) -> WrittenRules:
    """Add to a config file a mask or a `keep` for each column that the spec's rules leave open."""
    return personal.write_rules(found, spec, Path(file), target)


def read_sources(spec: Spec, credentials: AnyCredentials | None = None) -> tuple[Sides, ...]:
    """Return each pair with its source read in full. The destination need not exist."""
    with open_session(spec, credentials) as session:
        datasets = preflight(session, moves_rows=False, needs_destination=False)
        found = read_inventory(session, datasets, sources_only=True).sides
        return tuple(_within_scope(sides, session.settings) for sides in found)


def lineage(
    spec: HistorySpec,
    credentials: Credentials | None = None,
    *,
    upstream: str | None = None,
    downstream: str | None = None,
    redact: bool = True,
) -> Lineage:
    """Return which tables and columns feed which, from job history and definitions.

    `upstream` keeps only what feeds that object, and `downstream` only what that object feeds.
    `redact` hides the literals and comments in its queries.
    """
    with _history(spec, credentials) as (reader, _):
        found = find_lineage(reader, upstream=upstream, downstream=downstream)
    return found.redacted() if redact else found


def usage(
    spec: HistorySpec,
    credentials: Credentials | None = None,
    *,
    top: int = 10,
    redact: bool = True,
    by_day: bool = False,
) -> Usage:
    """Return who reads and writes each table and column, and the `top` most frequent queries."""
    with _history(spec, credentials) as (reader, _):
        return find_usage(reader, top=top, redacted=redact, by_day=by_day)


def impact(
    spec: HistorySpec,
    credentials: Credentials | None = None,
    *,
    pairs: Sequence[str],
    refs: Sequence[str] = (),
    src_location: str | None = None,
    dst_location: str | None = None,
    price_per_tib: float = Spec.price_per_tib,
    transfer_price_per_gib: float = Spec.transfer_price_per_gib,
    dbt_manifest: str | None = None,
    top: int = 5,
    redact: bool = True,
    exit_code: bool = False,
    accept_unseen: Sequence[str] = (),
    copy_types: Collection[str] = Spec.copy_types,
    table_or_views_to_copy: Sequence[str] = (),
    table_or_views_to_exclude: Sequence[str] = (),
    only: Collection[str] | None = None,
    exclude_datasets: Sequence[str] = (),
) -> Impact:
    """Return what moving `pairs` would affect. Their sources take the place of `spec.datasets`.

    With `exit_code`, it looks for every kind of use and checks the copies, and the result's
    `can_retire` is the answer. `accept_unseen` names the blind spots to accept. The last five
    arguments are the sync's filters: what they leave out needs no copy.
    """
    accepted, selection = parse_unseen(accept_unseen), None
    if exit_code:
        if spec.since is None or spec.until is not None:
            raise UsageError(
                "--exit-code checks the history from a time up to now: give --since, and no --until"
            )
        filters = Spec(
            pairs=[str(pair) for pair in parse_pairs(pairs)],
            copy_types=copy_types,
            table_or_views_to_copy=table_or_views_to_copy,
            table_or_views_to_exclude=table_or_views_to_exclude,
            only=only,
            exclude_datasets=exclude_datasets,
        )
        selection, problems = check(filters, today())
        if problems:
            raise UsageError(*problems)
    mappings = [Pair.parse(text) for text in refs]
    manifest = read_manifest(values.path(str(dbt_manifest))) if dbt_manifest else None
    with _history(spec, credentials, pairs, src_location, exit_code) as (reader, moves):
        return find_impact(
            reader,
            moves,
            refs=mappings,
            dst_location=dst_location,
            prices=Prices(price_per_tib, transfer_price_per_gib),
            manifest=manifest,
            top=top,
            redacted=redact,
            accepted=accepted,
            selection=selection,
        )


def history_queries(
    spec: HistorySpec,
    credentials: Credentials | None = None,
    *,
    pairs: Sequence[str] | None = None,
    src_location: str | None = None,
) -> QueryPreview:
    """Return the queries that `lineage`, `usage` or, given `pairs`, `impact` would send."""
    with _history(spec, credentials, pairs, src_location) as (reader, _):
        return reader.preview(with_running=pairs is not None)


def profile(spec: ProfileSpec, credentials: Credentials | None = None) -> Profile:
    """Return column statistics for a table, or for each table in a dataset."""
    with _profiler(spec, credentials) as profiler:
        return profiler.run()


def profile_queries(spec: ProfileSpec, credentials: Credentials | None = None) -> QueryPreview:
    """Return the queries that `profile` would send. Reads metadata only."""
    with _profiler(spec, credentials) as profiler:
        return profiler.preview()


def _script(session: Session, made: Plan) -> Script:
    return render_script(made, two_identities=session.settings.two_identities)


def _within_scope(sides: Sides, settings: Settings) -> Sides:
    objects = tuple(o for o in sides.source.objects if settings.in_scope(o.kind, o.name))
    return replace(sides, source=replace(sides.source, objects=objects))


@contextmanager
def _history(
    spec: HistorySpec,
    credentials: Credentials | None,
    pairs: Sequence[str] | None = None,
    src_location: str | None = None,
    is_exhaustive: bool = False,
) -> Iterator[tuple[HistoryReader, list[Pair]]]:
    """Yield a reader for the spec's datasets or the pairs' sources, and the expanded pairs."""
    moves = [] if pairs is None else parse_pairs(pairs)
    # A `*` can be expanded only once connected, so the options are checked with projects alone.
    datasets = [pair.source.project for pair in moves] or spec.datasets
    settings = HistorySettings.of(replace(spec, datasets=datasets))
    with open_base_session(spec, settings.job_project, credentials) as session:
        if moves:
            moves = [
                m for pair in moves for m in expand_pair(pair, session.connection, src_location)
            ]
            sources = tuple(dict.fromkeys(pair.source for pair in moves))
            settings = replace(settings, datasets=sources, whole_projects=())
        yield HistoryReader(session, settings, is_exhaustive=is_exhaustive), moves


@contextmanager
def _profiler(spec: ProfileSpec, credentials: Credentials | None) -> Iterator[Profiler]:
    settings = ProfileSettings.of(spec)
    with open_base_session(spec, settings.job_project, credentials) as session:
        yield Profiler(session, settings)
