"""One of Google's JSON APIs, reached through its authorized HTTP session."""

import json
import os
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from google.api_core.exceptions import from_http_response
from google.auth.transport.requests import AuthorizedSession

from bqsync.gcp import failures
from bqsync.model.schema import Json
from bqsync.version import __version__


@dataclass(frozen=True)
class Endpoint:
    """Sends JSON as it is.

    The classes of Google's service clients drop fields that they do not know, cannot send row
    policies or access conditions, and read an empty reply as an empty list.
    """

    session: AuthorizedSession
    url: str

    def request(
        self,
        verb: str,
        path: str,
        params: Json | None = None,
        body: Json | None = None,
        etag: str | None = None,
    ) -> Any:
        """Return the reply's JSON, or None for an empty one. Raises Google's exceptions."""
        query = urlencode({**(params or {}), "prettyPrint": "false"}, doseq=True)
        # Google compresses a reply only for an agent that names gzip.
        headers = {"User-Agent": f"bqsync/{__version__} (gzip)"}
        headers |= {"If-Match": etag} if etag else {}
        headers |= {"Content-Type": "application/json"} if body else {}
        reply = self.session.request(
            verb,
            f"{self.url}{path}?{query}",
            data=json.dumps(body) if body else None,
            headers=headers,
            timeout=failures.TIMEOUT_SECONDS,
        )
        if not 200 <= reply.status_code < 300:
            raise from_http_response(reply)
        return reply.json() if reply.content else None


def google_url(service: str) -> str:
    """Return the address of one of Google's services, in a sovereign cloud too."""
    return f"https://{service}.{os.environ.get('GOOGLE_CLOUD_UNIVERSE_DOMAIN') or 'googleapis.com'}"
