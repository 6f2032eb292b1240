"""Retries, and the translation of Google's exceptions to `ServiceError`, by their reason."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from threading import Event
from typing import TypeVar

import requests
from google.api_core.exceptions import GoogleAPICallError
from google.auth.exceptions import GoogleAuthError, TransportError
from requests.exceptions import InvalidHeader, InvalidSchema, InvalidURL

from bqsync.errors import Failure, ServiceError
from bqsync.gcp.clock import Clock, backoff
from bqsync.gcp.replies import BadReplyError
from bqsync.model.schema import Json

_Result = TypeVar("_Result")
_log = logging.getLogger(__name__)
TIMEOUT_SECONDS = 60.0
ATTEMPTS = 10
# A run that is stopping still has to clean up, but must not keep its user waiting.
_ATTEMPTS_WHEN_STOPPING = 3
_STOP_CHECK_SECONDS = 1.0
_FAILURES = (GoogleAPICallError, GoogleAuthError, requests.RequestException)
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
    "policyViolation": Failure.PERMANENT,
    "responseTooLarge": Failure.PERMANENT,
    "aborted": Failure.STALE,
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
# These quotas are reported like the daily ones, but are free again as soon as other work ends.
_TEMPORARY_QUOTA = re.compile(r" concurrent |can be queued| per second")
_PROJECT_QUOTA = re.compile(r" per (project|user)\b|Your (project|usage|user)\b| usage per day")
_TABLE_QUOTA = re.compile(r"Your table | per table\b| partitioned table\b")
_QUOTA_ADVICE = "daily quotas refill over time, and a rerun will resume where this run stopped"
# Only the first is Google's documented wording; the others name the documented causes.
_UNCOPYABLE = re.compile(
    r"diverging physical schemas|(dropped|deleted|renamed) column|fine.grained (DML|mutation)"
    r"|change data capture|CDC table|runtime merge|\bupsert",
    re.IGNORECASE,
)
_PERIMETER = re.compile(r"VPC Service Controls|vpcServiceControls", re.IGNORECASE)
_PERIMETER_ID = re.compile(r"vpcServiceControlsUniqueIdentifier: *([\w-]+)")
_KEY_DENIAL = re.compile(r"cloudkms\.cryptoKey|KMS.*(denied|grant)", re.IGNORECASE)
_KEY_DEMAND = re.compile(
    r"specify an encryption key|restrictNonCmekServices|restrictCmekCryptoKeyProjects"
)
_DRIVE_DENIAL = re.compile(r"\bDrive\b.*(credentials|scope)|scope.*\bDrive\b", re.IGNORECASE)
_ADVICE = {
    _KEY_DEMAND: "give --query-cmek a key that the project that runs jobs may use",
    _DRIVE_DENIAL: (
        "share the file with the caller, and for a user's own credentials run `gcloud auth "
        "application-default login --scopes=https://www.googleapis.com/auth/drive.readonly,"
        "https://www.googleapis.com/auth/cloud-platform`"
    ),
    re.compile(r"data egress", re.IGNORECASE): (
        "the publisher of this linked dataset restricts data egress, which bars copies and "
        "exports; ask them to lift it"
    ),
}
_BAD_ROW = "Error while reading data"
# BigQuery's errors for a value that a conversion or a column cannot take. Each quotes the value.
_BAD_VALUE = re.compile(
    r"\bBad \w+ value|\bInvalid (\w+ (value|string)|date|time|timestamp|datetime)\b.{0,20}:"
    r"|Failed to parse input string|cannot round-trip|\boverflow: |but got a value"
    r"|ST_GeogFrom\w+ failed"
)
# A job that ends for one of these reasons has not failed on a row.
_NOT_ABOUT_A_ROW = {
    *_BY_REASON,
    *("billingTierLimitExceeded", "bytesBilledLimitExceeded", "resourcesExceeded"),
    *("stopped", "timeout"),
}
_TAKES_NO_KEY = re.compile(r"cannot set kms key name", re.IGNORECASE)
_PASSWORD_IN_URL = re.compile(r"(?<=//)\S+@")
_ATTEMPTS = 10


def retrying(clock: Clock, call: Callable[[], _Result], stop: Event | None = None) -> _Result:
    """Make a call, and retry it after transient failures. Raises ServiceError."""
    stop, attempt = stop or Event(), 0
    while True:
        try:
            return call()
        except (*_FAILURES, BadReplyError) as cause:
            error = cause if isinstance(cause, BadReplyError) else _classify(cause)
            attempt += 1
            attempts = _ATTEMPTS_WHEN_STOPPING if stop.is_set() else ATTEMPTS
            if error.failure is not Failure.TRANSIENT or attempt >= attempts:
                # The cause's own text may quote a proxy's password.
                raise error from (cause if isinstance(cause, GoogleAPICallError) else None)
            _log.debug("Trying again after: %s", error)
            _sleep(clock, backoff(attempt - 1, first=0.5, longest=20), stop)


def job_failure(job: Json) -> ServiceError | None:
    """Return a job's error, if any. A failed job is DONE too, so only `errorResult` shows it."""
    result = job.get("status", {}).get("errorResult")
    if not result:
        return None
    reason = result.get("reason", "")
    message = result.get("message") or reason
    reference = job.get("jobReference", {})
    name = f"job {reference.get('jobId')} in {reference.get('projectId')}"
    if _BAD_ROW in message:
        message = f"a row could not be loaded; {name} says why, and may quote its values"
    elif _BAD_VALUE.search(message) and reason not in _NOT_ABOUT_A_ROW:
        message = f"a query failed on a value; {name} says why, and may quote it"
    return _error(message, reason, Failure.PERMANENT)


def without_values(error: ServiceError, job: str) -> ServiceError:
    """Withhold the error of a job that ran a user's SQL, since ERROR(x) can quote anything."""
    about_a_key = is_key_demand(error) or is_key_denial(error) or _TAKES_NO_KEY.search(str(error))
    if error.reason in _NOT_ABOUT_A_ROW or about_a_key:
        return error
    message = (
        f"a query with the SQL of its rules failed; {job} says why, and may quote a row's values"
    )
    return ServiceError(message, error.failure, error.reason)


def is_table_quota(error: ServiceError) -> bool:
    """Whether a table's quota is used up. Only the message says which quota it is."""
    return error.failure is Failure.QUOTA and bool(_TABLE_QUOTA.search(str(error)))


def is_project_quota(error: ServiceError) -> bool:
    return error.failure is Failure.QUOTA and bool(_PROJECT_QUOTA.search(str(error)))


def is_uncopyable(error: ServiceError) -> bool:
    """Whether a copy job failed because of how its source is stored. No metadata shows that."""
    return error.failure is Failure.PERMANENT and bool(_UNCOPYABLE.search(str(error)))


def is_key_denial(error: ServiceError) -> bool:
    """Whether BigQuery may not use a Cloud KMS key."""
    return error.failure is not Failure.TRANSIENT and bool(_KEY_DENIAL.search(str(error)))


def is_drive_denial(error: ServiceError) -> bool:
    """Whether BigQuery could not read a file in Google Drive with the caller's token."""
    return error.failure is not Failure.TRANSIENT and bool(_DRIVE_DENIAL.search(str(error)))


def is_key_demand(error: ServiceError) -> bool:
    """Whether an organisation policy refused a query for naming no key."""
    return bool(_KEY_DEMAND.search(str(error)))


def may_be_one_table(error: ServiceError) -> bool:
    """Whether a query over many tables may have failed because of one, and not as any would."""
    general = (
        error.failure in (Failure.TRANSIENT, Failure.QUOTA)
        or error.reason not in ("invalid", "invalidQuery", "accessDenied", "resourcesExceeded")
        or "bigquery.jobs.create" in str(error)
    )
    return not (general or is_key_denial(error) or is_key_demand(error))


def _sleep(clock: Clock, seconds: float, stop: Event) -> None:
    while seconds > 0:
        clock.sleep(min(seconds, _STOP_CHECK_SECONDS))
        seconds = 0 if stop.is_set() else seconds - _STOP_CHECK_SECONDS


def _error(message: str, reason: str, otherwise: Failure) -> ServiceError:
    if _PERIMETER.search(f"{reason} {message}"):
        return _perimeter_refusal(message)
    failure = _BY_REASON.get(reason, otherwise)
    for pattern, advice in _ADVICE.items():
        if pattern.search(message):
            message = f"{message.rstrip('.')}; {advice}"
    if failure is Failure.QUOTA and _TEMPORARY_QUOTA.search(message):
        failure = Failure.TRANSIENT
    elif failure is Failure.QUOTA:
        message = f"{message.rstrip('.')}; {_QUOTA_ADVICE}"
    return ServiceError(message, failure, reason)


def _perimeter_refusal(message: str) -> ServiceError:
    """No retry or role helps, whatever reason came with it."""
    found = _PERIMETER_ID.search(message)
    what = f"identifier {found[1]}" if found else message.rstrip(".")
    return ServiceError(
        f"a VPC Service Controls perimeter refused the request ({what}); its administrator can "
        "look that up in the audit log, and must admit the caller, both projects, the project "
        "that runs jobs, and any buckets",
        Failure.PERMANENT,
        "policyViolation",
    )


def _classify(cause: Exception) -> ServiceError:
    if isinstance(cause, GoogleAPICallError):
        detail = next((error for error in cause.errors if isinstance(error, dict)), {})
        by_status = _BY_STATUS.get(int(cause.code or 0), Failure.PERMANENT)
        if by_status is Failure.NOT_FOUND and not detail and not _is_json(cause.response):
            # A proxy's own 404 says nothing about what exists.
            by_status = Failure.TRANSIENT
        # The client puts the method and the URL before Google's message.
        message = re.sub(r"^[A-Z]+ \S+: ", "", cause.message)
        return _error(message, detail.get("reason", ""), by_status)
    # These quote what they could not read, which may be a token or a proxy's password.
    if _caused_by(cause, InvalidHeader):
        return ServiceError("the credentials hold a malformed token; renew them", Failure.PERMANENT)
    if _caused_by(cause, InvalidURL, InvalidSchema):
        advice = "check HTTPS_PROXY, and percent-encode any password in it"
        return ServiceError(f"a proxy's address cannot be used; {advice}", Failure.PERMANENT)
    text = _PASSWORD_IN_URL.sub("", str(cause))
    if isinstance(cause, requests.JSONDecodeError):
        return BadReplyError("a call", "is not JSON")
    if isinstance(cause, GoogleAuthError) and not isinstance(cause, TransportError):
        failure = Failure.TRANSIENT if cause.retryable else Failure.PERMANENT
        advice = "renew them with `gcloud auth application-default login`"
        return ServiceError(f"the credentials were refused ({text}); {advice}", failure)
    return ServiceError(f"no answer ({text}); check the network", Failure.TRANSIENT)


def _is_json(response: requests.Response | None) -> bool:
    return response is None or "json" in response.headers.get("Content-Type", "")


def _caused_by(error: BaseException | None, *kinds: type[Exception]) -> bool:
    """Whether the error or one of its causes is of these kinds. A token refresh wraps errors."""
    return error is not None and (isinstance(error, kinds) or _caused_by(error.__cause__, *kinds))


def etag_attempts(resource: object) -> Iterator[AbstractContextManager[None]]:
    """Yield a context for each attempt to read and write. It ends quietly if the etag was stale.

    The caller leaves the loop once it is done. Raises ServiceError if it never is.
    """
    for _ in range(_ATTEMPTS):
        yield _ignoring_stale_etag()
    raise ServiceError(f"{resource} keeps changing; run again", Failure.STALE)


@contextmanager
def _ignoring_stale_etag() -> Iterator[None]:
    try:
        yield
    except ServiceError as error:
        if error.failure is not Failure.STALE:
            raise


def insert_or_update(write: Callable[..., None], exists: bool) -> None:
    """Insert or update. An insert whose reply was lost finds its own work when it is retried."""
    try:
        write(exists=exists)
    except ServiceError as error:
        if exists or error.failure is not Failure.EXISTS:
            raise
        write(exists=True)
