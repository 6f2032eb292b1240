"""From a spec and credentials to a connected session."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from threading import Event

from bqsync.config.commands import RestoreSpec, restore_settings
from bqsync.config.history import HistorySpec, ProfileSpec
from bqsync.config.reversal import reversed_spec
from bqsync.config.settings import check, clashes
from bqsync.config.spec import Spec
from bqsync.errors import BqsyncError, UsageError
from bqsync.gcp.connection import Credentials, connect, today
from bqsync.gcp.credentials import AnyCredentials, Identity, SideCredentials, identities
from bqsync.read.failback import failback_settings
from bqsync.read.preflight import expand_patterns, preflight
from bqsync.session.session import BaseSession, OnProgress, Session


@contextmanager
def open_session(
    spec: Spec,
    credentials: AnyCredentials | None,
    on_progress: OnProgress | None = None,
    stop: Event | None = None,
    depth: int | None = None,
    *,
    needs_sources: bool = True,
) -> Iterator[Session]:
    """Check the spec and connect. A bad spec still gets a preflight, to list all problems.

    Without `needs_sources`, a `*` that cannot be expanded is left among the session's problems.
    """
    if spec.reverse:
        spec, credentials = _reversed(spec, credentials)
    settings, misuses = check(spec, today(), depth)
    if not settings.pairs:
        raise UsageError(*misuses)
    project = settings.job_project(settings.pairs[0].destination)
    try:
        writer, reader = identities(spec, credentials)
    except UsageError as error:
        # The run must not go on as its caller. `misuses` has this problem too.
        raise UsageError(*misuses) from error
    settings = replace(settings, two_identities=reader is not None)
    opening = connect(
        project,
        spec.endpoint,
        writer,
        source=reader,
        needs_storage=bool(settings.buckets),
        stop=stop,
    )
    with ExitStack() as stack:
        try:
            connection = stack.enter_context(opening)
        except BqsyncError as error:
            if misuses := [*misuses, *clashes(settings.pairs, settings.refs)]:
                raise UsageError(*misuses, str(error)) from error
            raise
        session = Session(settings, connection, on_progress)
        settings, session.problems = expand_patterns(session)
        session.settings = settings
        misuses += clashes(settings.pairs, settings.refs)
        connection.set_sources(pair.source for pair in settings.pairs)
        if misuses or (session.problems and needs_sources):
            preflight(session, moves_rows=spec.copy_data, misuses=misuses)
        yield session


def _reversed(spec: Spec, credentials: AnyCredentials | None) -> tuple[Spec, AnyCredentials | None]:
    """Return the spec and the credentials with their sides swapped."""
    forward = replace(spec, reverse=False)
    settings, misuses = check(forward, today())
    if misuses:
        raise UsageError(*misuses)
    if settings.backup_dataset or any(pair.is_pattern for pair in settings.pairs):
        with open_session(forward, credentials, needs_sources=False) as session:
            settings = failback_settings(session)
    settings = replace(settings, two_identities=identities(spec, credentials)[1] is not None)
    if isinstance(credentials, SideCredentials):
        credentials = SideCredentials(
            source=credentials.destination, destination=credentials.source
        )
    return reversed_spec(forward, settings), credentials


@contextmanager
def open_restore_session(
    spec: RestoreSpec,
    credentials: AnyCredentials | None,
    on_progress: OnProgress | None = None,
    stop: Event | None = None,
) -> Iterator[Session]:
    settings = restore_settings(spec, today())
    assert settings.backup_dataset
    project = settings.job_project(settings.backup_dataset)
    writer, _ = identities(settings, credentials)
    with connect(project, spec.endpoint, writer, stop=stop) as connection:
        yield Session(settings, connection, on_progress)


@contextmanager
def open_base_session(
    spec: HistorySpec | ProfileSpec, project: str, credentials: Credentials | None
) -> Iterator[BaseSession]:
    identity = Identity.of(credentials, account=spec.impersonate_service_account)
    with connect(project, spec.endpoint, identity) as connection:
        yield BaseSession(connection, lambda *_: project, spec.max_bytes_billed)
