"""The HTTP session that both of Google's clients share."""

from typing import Any
from urllib.parse import urlsplit

import requests
from google.auth.credentials import Credentials
from google.auth.transport.requests import AuthorizedSession, Request


class Transport(AuthorizedSession):
    """Reads the environment once for each host. Doing so for each call doubles a call's CPU."""

    def __init__(self, credentials: Credentials, refresh: Request) -> None:
        super().__init__(credentials, auth_request=refresh)  # type: ignore[no-untyped-call]
        self._by_host: dict[tuple[str, ...], Any] = {}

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
