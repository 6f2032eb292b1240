"""Credentials, endpoints and proxies, and the clients made from them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, date, datetime
from threading import Event
from urllib.parse import urlsplit

import google.auth
import google.cloud.storage as storage
import requests
from google.auth.credentials import AnonymousCredentials, Credentials, with_scopes_if_required
from google.auth.exceptions import GoogleAuthError
from google.auth.transport.requests import Request
from google.cloud import bigquery
from requests.adapters import HTTPAdapter

from bqsync.errors import PreflightError, UsageError
from bqsync.gcp.catalog import Catalog
from bqsync.gcp.clock import Clock
from bqsync.gcp.guard import WriteGuard
from bqsync.gcp.jobs import Jobs
from bqsync.gcp.proxies import proxies_from_boto
from bqsync.gcp.rest import Rest
from bqsync.gcp.storage import Storage
from bqsync.gcp.transport import Transport

__all__ = ["THREADS", "Connection", "Credentials", "connect", "today"]

# Calls are short, so this many threads keep thousands of jobs going.
THREADS = 24
_SCOPES = ("https://www.googleapis.com/auth/cloud-platform",)
_EMULATORS = ("BIGQUERY_EMULATOR_HOST", "STORAGE_EMULATOR_HOST")


@dataclass(frozen=True, kw_only=True)
class Connection:
    """Read-only until `guard` allows writes. `endpoint` is None for Google's own servers.

    Once `stop` is set, a failing call is soon given up.
    """

    catalog: Catalog
    jobs: Jobs
    storage: Storage
    guard: WriteGuard
    clock: Clock
    endpoint: str | None
    credentials: Credentials
    session: requests.Session
    stop: Event


def today() -> date:
    return datetime.fromtimestamp(Clock().now(), UTC).date()


@contextmanager
def connect(
    project: str,
    endpoint: str | None = None,
    credentials: Credentials | None = None,
    *,
    needs_storage: bool = False,
    stop: Event | None = None,
) -> Iterator[Connection]:
    """Make no call yet. Raises PreflightError if there are no credentials."""
    bigquery_url, storage_url = _endpoints(endpoint, needs_storage)
    clock, guard, stop = Clock(), WriteGuard(), stop or Event()
    with requests.Session() as refresh:
        # Token refresh has a transport of its own, which needs the proxy too.
        refresh.proxies.update(proxies_from_boto(os.environ))
        credentials = credentials or _credentials(bigquery_url, refresh)
        credentials = with_scopes_if_required(credentials, _SCOPES)
        with Transport(credentials, Request(refresh)) as session:
            session.proxies.update(refresh.proxies)
            for scheme in ("http://", "https://"):
                session.mount(scheme, HTTPAdapter(pool_maxsize=THREADS + 1))
            queries = bigquery.Client(
                project, credentials, session, client_options={"api_endpoint": bigquery_url}
            )
            files = storage.Client(
                project, credentials, session, client_options={"api_endpoint": storage_url}
            )
            rest = Rest(queries, clock, guard, stop)
            yield Connection(
                catalog=Catalog(rest),
                jobs=Jobs(rest),
                storage=Storage(files, clock, stop),
                guard=guard,
                clock=clock,
                endpoint=bigquery_url,
                credentials=credentials,
                session=session,
                stop=stop,
            )


def _endpoints(endpoint: str | None, needs_storage: bool) -> tuple[str | None, str | None]:
    if endpoint is not None:
        return _url("--endpoint", endpoint), _url("--endpoint", endpoint)
    queries, files = (_url(n, os.environ[n]) if os.environ.get(n) else None for n in _EMULATORS)
    if needs_storage and bool(queries) != bool(files):
        given, missing = _EMULATORS if queries else reversed(_EMULATORS)
        raise PreflightError(
            f"{given} is set but {missing} is not, so half of this run would reach production; "
            "set both or neither, or use --endpoint"
        )
    return queries, files


def _url(origin: str, text: str) -> str:
    try:
        parts = urlsplit(text.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return text.strip().rstrip("/")
    except ValueError:
        pass
    raise UsageError(f"{origin}: {text!r} is not a URL; write it as http://127.0.0.1:9050")


def _credentials(endpoint: str | None, transport: requests.Session) -> Credentials:
    if endpoint:
        return AnonymousCredentials()
    try:
        found: Credentials = google.auth.default(_SCOPES, request=Request(transport))[0]
    except GoogleAuthError as error:
        raise PreflightError(
            f"no credentials ({error}); run `gcloud auth application-default login`, "
            "or set GOOGLE_APPLICATION_CREDENTIALS"
        ) from error
    return found
