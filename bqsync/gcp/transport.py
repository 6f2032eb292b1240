"""The HTTP session that both of Google's clients share."""

from typing import Any
from urllib.parse import urlsplit

from google.auth.credentials import Credentials
from google.auth.transport.requests import AuthorizedSession, Request


class Transport(AuthorizedSession):
    """Reads the environment once for each host. Doing so for each call doubles a call's CPU."""

    def __init__(self, credentials: Credentials, refresh: Request) -> None:
        super().__init__(credentials, auth_request=refresh)  # type: ignore[no-untyped-call]
        self._by_host: dict[tuple[str, ...], Any] = {}
        # With no `auth`, each call looks in .netrc, and an entry there replaces the token.
        self.auth = lambda request: request

    def merge_environment_settings(self, url: Any, *given: Any) -> Any:
        key = (*urlsplit(url)[:2], repr(given))
        if key not in self._by_host:
            self._by_host[key] = super().merge_environment_settings(url, *given)
        return self._by_host[key]
