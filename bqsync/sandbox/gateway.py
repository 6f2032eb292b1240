"""The path of every API call: the log, hooks, faults, quotas, permissions, then its handler."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from email.utils import formatdate
from functools import cache, partial
from typing import TypeVar

from bqsync.sandbox.bigquery import (
    datasets,
    iam,
    jobs,
    models,
    routines,
    row_policies,
    tabledata,
    tables,
    transfers,
)
from bqsync.sandbox.cloud import Cloud
from bqsync.sandbox.conditions.callers import acting_as, token_holder
from bqsync.sandbox.conditions.faults import Fault
from bqsync.sandbox.conditions.usage import Call
from bqsync.sandbox.errors import ApiError
from bqsync.sandbox.history import entries
from bqsync.sandbox.jobs.queue import StoredJob
from bqsync.sandbox.storage import buckets, objects
from bqsync.sandbox.tokens import answer_with_token, asks_for_token
from bqsync.sandbox.web.batch import answer_batch
from bqsync.sandbox.web.messages import HangUp, HttpReply, HttpRequest, Json
from bqsync.sandbox.web.routing import HttpRoute, Router
from bqsync.sandbox.web.uploads import Uploads

Event = TypeVar("Event")

_log = logging.getLogger(__name__)


@dataclass
class Hooks:
    """A test's callbacks. Their errors are saved for the test, and never reach the client."""

    before_call: list[Callable[[Call], object]] = field(default_factory=list)
    after_call: list[Callable[[Call], object]] = field(default_factory=list)
    after_job: list[Callable[[Json], object]] = field(default_factory=list)
    errors: list[BaseException] = field(default_factory=list)

    def run(self, hooks: Iterable[Callable[[Event], object]], event: Event) -> None:
        for hook in list(hooks):
            try:
                hook(event)
            except BaseException as error:  # pytest.fail raises no ordinary Exception
                self.errors.append(error)


@cache
def _router() -> Router[Cloud]:
    apis = (datasets, tables, tabledata, routines, models, row_policies, iam, jobs, transfers)
    return Router(module.route for module in (*apis, buckets, objects, entries))


class Gateway:
    def __init__(self, cloud: Cloud) -> None:
        self.cloud = cloud
        self.calls: list[Call] = []
        self.hooks = Hooks()
        self._uploads = Uploads(self._answer_call)
        self._stalls_end = threading.Event()
        cloud.jobs.on_done = self._job_ended

    def end_stalls(self) -> None:
        """Release the calls that are hung or delayed now."""
        ended, self._stalls_end = self._stalls_end, threading.Event()
        ended.set()

    def answer(self, request: HttpRequest) -> HttpReply:
        if self.cloud.settings.call_latency:
            self._stalls_end.wait(self.cloud.settings.call_latency)
        if asks_for_token(request):
            return reply_to(request, partial(answer_with_token, self.cloud))
        reply = reply_to(request, self._unwrap)
        date = formatdate(int(self.cloud.clock()), usegmt=True)
        return replace(reply, headers=reply.headers | {"Date": date})

    def _job_ended(self, job: StoredJob) -> None:
        if job.error:
            self.cloud.usage.count_refusal(job.error.reason)
        self.hooks.run(self.hooks.after_job, job.resource)

    def _unwrap(self, request: HttpRequest) -> HttpReply:
        if request.path.startswith("/upload/"):
            return self._uploads.receive(request)
        if request.path.startswith("/batch/"):
            return answer_batch(request, lambda part: reply_to(part, self._answer_call))
        return self._answer_call(replace(request, path=request.path.removeprefix("/download")))

    def _answer_call(self, request: HttpRequest) -> HttpReply:
        route = _router().match(request)
        with self.cloud.lock:
            self.cloud.jobs.settle()
            call = self._record(route, request)
            self.hooks.run(self.hooks.before_call, call)
            fault = self.cloud.faults.fault_for(call)
            stalls_end = self._stalls_end
            if fault is None or fault.effect not in ("hang", "delay"):
                return self._finish_call(call, self._outcome(route, request, call, fault))
        stalls_end.wait(fault.seconds)
        with self.cloud.lock:
            hung = fault.effect == "hang"
            return self._finish_call(
                call, None if hung else self._outcome(route, request, call, None)
            )

    def _record(self, route: HttpRoute[Cloud], request: HttpRequest) -> Call:
        subject = route.subject(request)
        self.cloud.usage.calls[route.method] += 1
        number = self.cloud.usage.calls.total()
        call = Call(number, route.method, subject.resource, subject.job_kind, subject.mutates)
        call.params, call.body = request.params, request.body
        call.caller = self.cloud.tokens.holder(request.headers) or self.cloud.settings.caller
        self.calls.append(call)
        return call

    def _outcome(
        self, route: HttpRoute[Cloud], request: HttpRequest, call: Call, fault: Fault | None
    ) -> HttpReply | None:
        """The reply to send, or None if it is lost."""
        if fault and fault.effect in ("error", "kill"):
            return HttpReply.of_error(fault.error())
        self.cloud.current_fault = fault
        with acting_as(self.cloud.tokens.holder(request.headers)):
            reply = reply_to(request, lambda _: self._perform(route, request, call))
        if fault is None or fault.effect not in ("lost_reply", "kill_after"):
            return fault.damaged(reply) if fault else reply
        silent = fault.effect == "lost_reply" and not (fault.status or fault.reason)
        return None if silent else HttpReply.of_error(fault.error())

    def _perform(self, route: HttpRoute[Cloud], request: HttpRequest, call: Call) -> HttpReply:
        cloud = self.cloud
        try:
            if call.method == "jobs.get":
                cloud.quotas.spend("job_gets_per_s", request.args["project"])
            elif request.path.startswith("/bigquery/"):
                cloud.quotas.spend("calls_per_method_per_s", call.method)
            if route.permission and not self._is_own_job(request):
                on_project = call.method.startswith("jobs.")
                resource = request.args["project"] if on_project else call.resource
                cloud.permissions.require(route.permission, resource)
            return as_reply(route.handler(cloud, request))
        except ApiError as error:
            cloud.usage.count_refusal(error.reason)
            raise

    def _is_own_job(self, request: HttpRequest) -> bool:
        """No role is needed to read or cancel a job that the caller started."""
        if token_holder() is None or "job" not in request.args:
            return False
        job = self.cloud.jobs.all.get((request.args["project"], request.args["job"]))
        return job is None or job.resource["user_email"] == self.cloud.settings.caller_email

    def _finish_call(self, call: Call, reply: HttpReply | None) -> HttpReply:
        call.status = reply.status if reply else 0
        self.hooks.run(self.hooks.after_call, call)
        if reply is None:
            raise HangUp
        return reply


def as_reply(result: Json | HttpReply | None) -> HttpReply:
    if result is None:
        return HttpReply(204)
    return result if isinstance(result, HttpReply) else HttpReply.of(result)


def reply_to(request: HttpRequest, answer: Callable[[HttpRequest], HttpReply]) -> HttpReply:
    """Run `answer`, and turn whatever it raises into an error reply."""
    try:
        return answer(request)
    except HangUp:
        raise
    except ApiError as error:
        return HttpReply.of_error(error)
    except Exception as error:
        # Usually a malformed body. The client would retry a 500 for ten minutes.
        _log.exception("The sandbox could not answer %s %s", request.verb, request.path)
        message = f"The sandbox could not process this request: {error!r}"
        return HttpReply.of_error(ApiError(400, "invalid", message))
