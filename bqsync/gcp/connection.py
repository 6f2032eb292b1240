"""Credentials, endpoints and proxies, and the clients made from them."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from email.utils import parsedate_to_datetime
from threading import Event
from typing import Any
from urllib.parse import urlsplit

import google.cloud.storage as storage
import requests
from google.auth.credentials import Credentials
from google.auth.transport.requests import AuthorizedSession, Request
from requests.adapters import HTTPAdapter

from bqsync.errors import PreflightError, ServiceError, UsageError
from bqsync.gcp.catalog import Catalog
from bqsync.gcp.clock import Clock, ServerClock
from bqsync.gcp.credentials import Identity
from bqsync.gcp.endpoint import Endpoint, google_url
from bqsync.gcp.failures import retrying
from bqsync.gcp.jobs import Jobs
from bqsync.gcp.proxies import proxies_from_boto
from bqsync.gcp.rest import Rest, TwoSidedRest, WriteGuard
from bqsync.gcp.storage import Storage
from bqsync.gcp.transfers import Transfers
from bqsync.model.names import DatasetName

__all__ = ["THREADS", "Connection", "Credentials", "connect", "today"]

# API calls are short, so few threads can run thousands of jobs. Moving files needs this many.
THREADS = 40
_EMULATORS = ("BIGQUERY_EMULATOR_HOST", "STORAGE_EMULATOR_HOST")


@dataclass(frozen=True, kw_only=True)
class Connection:
    """Access to BigQuery and Cloud Storage. It is read-only until `guard` allows writes.

    `endpoint` is None for Google's own servers. Once `stop` is set, calls are retried less.
    With two identities this is the destination's connection, and `reader` is the source's, which
    never may write. `catalog` then passes the calls on source datasets to `reader`.
    """

    catalog: Catalog
    jobs: Jobs
    storage: Storage
    transfers: Transfers
    rest: Rest
    guard: WriteGuard
    clock: Clock
    server_clock: ServerClock
    endpoint: str | None
    credentials: Credentials
    session: AuthorizedSession
    stop: Event
    reader: "Connection | None" = None

    @property
    def source(self) -> "Connection":
        """The connection that reads the sources."""
        return self.reader or self

    @property
    def account(self) -> str | None:
        """The service account that makes the calls. The credentials of a user do not name one."""
        email: str | None = getattr(self.credentials, "service_account_email", None)
        # Credentials from the metadata server say "default" until their first call.
        return email if email and "@" in email else None

    def set_sources(self, datasets: Iterable[DatasetName]) -> None:
        """Name the datasets that the source's identity reads."""
        if isinstance(self.rest, TwoSidedRest):
            self.rest.set_sources(datasets)

    def logging_client(self, project: str) -> Any:
        """Return Google's Cloud Logging client. Raises UsageError if it is not installed."""
        try:
            from google.cloud.logging_v2 import Client
        except ImportError as error:
            raise UsageError(
                "--gcp-logging-monitoring needs Google's logging client; "
                "run: pip install 'bqsync[logging]'"
            ) from error
        # HTTP, not gRPC, so that it uses the session's proxy.
        return Client(
            project=project,
            credentials=self.credentials,
            client_options={"api_endpoint": self.endpoint},
            _http=self.session,
            _use_grpc=False,
        )


class _GoogleSession(AuthorizedSession):
    """The HTTP session that Google's clients share.

    It reads the environment once for each host. Reading it for each call doubles a call's CPU time.
    """

    def __init__(self, credentials: Credentials, refresh: Request, clock: ServerClock) -> None:
        super().__init__(credentials, auth_request=refresh)  # type: ignore[no-untyped-call]
        self._clock = clock
        self._by_host: dict[tuple[str, ...], Any] = {}

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        sent = self._clock.own.now()
        reply = super().send(request, **options)
        # An error may come from a proxy, with the proxy's date.
        with suppress(ValueError):
            date = parsedate_to_datetime(reply.headers.get("Date", "") if reply.ok else "")
            self._clock.correct(date.timestamp(), sent=sent)
        return reply

    def prepare_request(self, request: requests.Request) -> requests.PreparedRequest:
        """Skip cookies, which cost time, and .netrc, where an entry would replace the token."""
        headers = {**self.headers, **request.headers}
        request.headers = {name: value for name, value in headers.items() if value is not None}
        return request.prepare()

    def merge_environment_settings(self, url: Any, *given: Any) -> Any:
        key = (*urlsplit(url)[:2], repr(given))
        if key not in self._by_host:
            self._by_host[key] = super().merge_environment_settings(url, *given)
        return self._by_host[key]


def today() -> date:
    return datetime.fromtimestamp(Clock().now(), UTC).date()


@contextmanager
def connect(
    project: str,
    endpoint: str | None = None,
    credentials: Credentials | Identity | None = None,
    *,
    source: Identity | None = None,
    needs_storage: bool = False,
    stop: Event | None = None,
) -> Iterator[Connection]:
    """Open a connection. It calls no API, except to impersonate. Raises PreflightError.

    `source` is the identity that reads the sources, if it is not the one that writes.
    """
    bigquery_url, storage_url = _endpoints(endpoint, needs_storage)
    clock, stop = Clock(), stop or Event()
    server_clock = ServerClock(clock)

    def sign_in(identity: Identity, reader: Connection | None) -> Connection:
        session = stack.enter_context(_session(identity, bigquery_url, server_clock, stop))
        given, guard = (project, session.credentials, session), WriteGuard()
        storage_client = storage.Client(*given, client_options={"api_endpoint": storage_url})
        bigquery = Endpoint(session, f"{bigquery_url or google_url('bigquery')}/bigquery/v2")
        schedules = Endpoint(session, f"{bigquery_url or google_url('bigquerydatatransfer')}/v1")
        parts = (bigquery, clock, guard, stop)
        rest = TwoSidedRest(*parts, reader.rest) if reader else Rest(*parts)
        return Connection(
            catalog=Catalog(rest),
            jobs=Jobs(rest),
            storage=Storage(storage_client, session, clock, stop),
            transfers=Transfers(Rest(schedules, clock, guard, stop)),
            rest=rest,
            guard=guard,
            clock=clock,
            server_clock=server_clock,
            endpoint=bigquery_url,
            credentials=session.credentials,
            session=session,
            stop=stop,
            reader=reader,
        )

    with ExitStack() as stack:
        writer = credentials if isinstance(credentials, Identity) else Identity(credentials)
        yield sign_in(writer, sign_in(source, None) if source else None)


@contextmanager
def _session(
    identity: Identity, endpoint: str | None, clock: ServerClock, stop: Event
) -> Iterator[_GoogleSession]:
    with requests.Session() as refresh:
        # Token refresh has a transport of its own, which needs the proxy too.
        refresh.proxies.update(proxies_from_boto(os.environ))
        credentials, request = identity.load(endpoint, refresh), Request(refresh)
        if identity.impersonates:
            try:
                retrying(clock.own, lambda: credentials.refresh(request), stop)
            except ServiceError as error:
                raise PreflightError(
                    f"could not impersonate {identity.impersonates}; check that it exists, that "
                    "the caller is Service Account Token Creator on it, and that the IAM Service "
                    f"Account Credentials API is enabled: {' '.join(str(error).split())}"
                ) from None
        with _GoogleSession(credentials, request, clock) as session:
            session.proxies.update(refresh.proxies)
            for scheme in ("http://", "https://"):
                session.mount(scheme, HTTPAdapter(pool_maxsize=THREADS + 1))
            yield session


def _endpoints(endpoint: str | None, needs_storage: bool) -> tuple[str | None, str | None]:
    if endpoint is not None:
        return _url("--endpoint", endpoint), _url("--endpoint", endpoint)
    bigquery_url, storage_url = (
        _url(name, os.environ[name]) if os.environ.get(name) else None for name in _EMULATORS
    )
    if needs_storage and bool(bigquery_url) != bool(storage_url):
        given, missing = _EMULATORS if bigquery_url else reversed(_EMULATORS)
        raise PreflightError(
            f"{given} is set but {missing} is not, so half of this run would reach production; "
            "set both or neither, or use --endpoint"
        )
    return bigquery_url, storage_url


def _url(origin: str, text: str) -> str:
    try:
        parts = urlsplit(text.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return text.strip().rstrip("/")
    except ValueError:
        pass
    raise UsageError(f"{origin}: {text!r} is not a URL; write it as http://127.0.0.1:9050")
