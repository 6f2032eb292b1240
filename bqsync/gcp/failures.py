"""Classify a failure once, by Google's reason. Nothing above sees Google's exceptions."""

import logging
import re
from collections.abc import Callable
from typing import TypeVar

import requests
from google.api_core.exceptions import GoogleAPICallError
from google.auth.exceptions import GoogleAuthError, TransportError

from bqsync.errors import Failure, ServiceError
from bqsync.gcp.clock import Clock, backoff
from bqsync.model.schema import Json

_Result = TypeVar("_Result")
_log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 60.0
ATTEMPTS = 10

# The reason comes first, because rate limits, daily quotas and denials all arrive as 403.
_BY_REASON = {
    "backendError": Failure.TRANSIENT,
    "badGateway": Failure.TRANSIENT,
    "internalError": Failure.TRANSIENT,
    "jobBackendError": Failure.TRANSIENT,
    "jobInternalError": Failure.TRANSIENT,
    "jobRateLimitExceeded": Failure.TRANSIENT,
    "rateLimitExceeded": Failure.TRANSIENT,
    "tableUnavailable": Failure.TRANSIENT,
    "quotaExceeded": Failure.QUOTA,
    "accessDenied": Failure.DENIED,
    "billingNotEnabled": Failure.PERMANENT,
    "blocked": Failure.PERMANENT,
    "responseTooLarge": Failure.PERMANENT,
    "duplicate": Failure.EXISTS,
    "notFound": Failure.NOT_FOUND,
}
_BY_STATUS = {
    401: Failure.DENIED,
    403: Failure.DENIED,
    404: Failure.NOT_FOUND,
    409: Failure.EXISTS,
    412: Failure.STALE,
    **dict.fromkeys((408, 429, 500, 502, 503, 504), Failure.TRANSIENT),
}
_PASSWORD_IN_URL = re.compile(r"(?<=//)[^/\s]+@")


def retrying(clock: Clock, call: Callable[[], _Result]) -> _Result:
    """Make a call, again after transient failures. Raises ServiceError."""
    attempt = 0
    while True:
        try:
            return call()
        except (GoogleAPICallError, GoogleAuthError, requests.RequestException) as cause:
            error = _classify(cause)
            attempt += 1
            if error.failure is not Failure.TRANSIENT or attempt == ATTEMPTS:
                raise error from cause
            _log.debug("Trying again after: %s", error)
            clock.sleep(backoff(attempt - 1, first=0.5, longest=20))


def job_failure(job: Json) -> ServiceError | None:
    """A failed job is DONE too; only its error result tells."""
    result = job.get("status", {}).get("errorResult")
    if not result:
        return None
    reason = result.get("reason", "")
    message = result.get("message") or reason
    return ServiceError(message, _BY_REASON.get(reason, Failure.PERMANENT), reason)


def _classify(cause: Exception) -> ServiceError:
    if isinstance(cause, GoogleAPICallError):
        detail = next((error for error in cause.errors if isinstance(error, dict)), {})
        reason = detail.get("reason", "")
        by_status = _BY_STATUS.get(int(cause.code or 0), Failure.PERMANENT)
        # The client puts the method and the URL before Google's own words.
        message = re.sub(r"^[A-Z]+ \S+: ", "", cause.message)
        return ServiceError(message, _BY_REASON.get(reason, by_status), reason)
    text = _PASSWORD_IN_URL.sub("", str(cause))
    if isinstance(cause, GoogleAuthError) and not isinstance(cause, TransportError):
        failure = Failure.TRANSIENT if cause.retryable else Failure.PERMANENT
        advice = "renew them with `gcloud auth application-default login`"
        return ServiceError(f"the credentials were refused ({text}); {advice}", failure)
    return ServiceError(f"no answer ({text}); check the network", Failure.TRANSIENT)
