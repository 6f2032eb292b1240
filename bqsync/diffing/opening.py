"""Check the options of a diff, and connect."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from bqsync.config import values
from bqsync.config.dbt import read_manifest
from bqsync.config.diff import DiffOptions, named_tables
from bqsync.config.options import options_of
from bqsync.config.settings import check
from bqsync.config.spec import Spec
from bqsync.diffing.run import Keys, Tables
from bqsync.errors import UsageError
from bqsync.gcp.connection import connect, today
from bqsync.gcp.credentials import AnyCredentials, identities
from bqsync.run.opening import open_session
from bqsync.session.session import OnProgress, Session


@contextmanager
def open_request(
    spec: Spec,
    credentials: AnyCredentials | None,
    on_progress: OnProgress | None,
    given: Mapping[str, Any],
) -> Iterator[tuple[Session, Tables | None, DiffOptions, Keys]]:
    """Yield the arguments of `diff`. Raises UsageError for a bad spec or option."""
    given = dict(given)
    manifest = given.pop("dbt_manifest", None)
    if unknown := sorted(given.keys() - options_of(DiffOptions).keys()):
        raise UsageError(*(f"unknown option {name!r}" for name in unknown))
    given |= {
        n: values.texts(given[n]) or () for n in ("key", "ignore") if type(given.get(n)) is str
    }
    options, tables = DiffOptions(**given), named_tables(spec.pairs)
    if problems := list(options.problems()):
        raise UsageError(*problems)
    keys = read_manifest(values.path(str(manifest))).unique_keys if manifest else {}
    spec = replace(spec, copy_data=True)
    if tables is None:
        with open_session(spec, credentials, on_progress) as session:
            yield session, None, options, keys
        return
    # Two tables may share a dataset, which the two sides of a pair may not.
    source, destination = (name.parent for name in tables)
    settings, problems = check(replace(spec, pairs=[f"{source}={destination}"]), today())
    if problems:
        raise UsageError(*problems)
    writer, reader = identities(spec, credentials)
    settings = replace(settings, two_identities=reader is not None)
    project = settings.job_project(destination)
    with connect(project, spec.endpoint, writer, source=reader) as connection:
        connection.set_sources([source] if source != destination else [])
        yield Session(settings, connection, on_progress), tables, options, keys
