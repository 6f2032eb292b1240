"""The controls of a sandbox: what it measures, and the conditions that it imposes."""

from __future__ import annotations

from collections.abc import Callable, Collection

from bqsync.sandbox.cloud import Cloud
from bqsync.sandbox.conditions.faults import Fault
from bqsync.sandbox.conditions.settings import SandboxSettings
from bqsync.sandbox.conditions.usage import Call, UsageCounters
from bqsync.sandbox.contents import Contents
from bqsync.sandbox.gateway import Gateway
from bqsync.sandbox.warehouse import Json
from bqsync.sandbox.warehouse.values import parse_zone


class Simulation(SandboxSettings, Contents):
    """A sandbox without its HTTP server."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._begin()

    def reset(self) -> None:
        """Forget all data, calls, hooks, faults and settings."""
        self._gateway.end_stalls()
        self._begin()

    def _begin(self) -> None:
        SandboxSettings.__init__(self)
        self._cloud = Cloud(self, self._clock)
        self._gateway = Gateway(self._cloud)

    @property
    def calls(self) -> list[Call]:
        return self._gateway.calls

    @property
    def writes(self) -> list[Call]:
        return [call for call in self.calls if call.mutates]

    @property
    def usage(self) -> UsageCounters:
        return self._cloud.usage

    @property
    def retained_bytes(self) -> int:
        """The bytes dropped from datasets with physical billing, which stay billed."""
        return self._cloud.warehouse.retained_bytes

    def reset_usage(self) -> None:
        with self._cloud.lock:
            self._cloud.usage = UsageCounters()
            self.calls.clear()

    @property
    def before_call(self) -> list[Callable[[Call], object]]:
        """Add a hook. It runs with the sandbox locked, so it must not call it over HTTP."""
        return self._gateway.hooks.before_call

    @property
    def after_call(self) -> list[Callable[[Call], object]]:
        return self._gateway.hooks.after_call

    @property
    def after_job(self) -> list[Callable[[Json], object]]:
        return self._gateway.hooks.after_job

    @property
    def hook_errors(self) -> list[BaseException]:
        return self._gateway.hooks.errors

    def finish_jobs(self) -> None:
        with self._cloud.lock:
            self._cloud.jobs.settle(everything=True)

    def inject(self, fault: Fault) -> Fault:
        with self._cloud.lock:
            self._cloud.faults.active.append(fault)
        return fault

    def seed_faults(self, seed: int) -> None:
        self._cloud.faults.dice.seed(seed)

    def clear_faults(self) -> None:
        with self._cloud.lock:
            self._cloud.faults.clear()
            self._gateway.end_stalls()

    def enable_quotas(self, **overrides: int) -> None:
        with self._cloud.lock:
            self._cloud.quotas.enable(overrides)

    def disable_quotas(self) -> None:
        with self._cloud.lock:
            self._cloud.quotas.disable()

    def token_for(self, member: str) -> str:
        """Return a bearer token of an IAM member, which may do only what it is granted."""
        return self._cloud.tokens.issue(member)

    def grant(self, member: str, role: str, resource: str) -> None:
        """Grant a predefined role, or one permission, on a resource and all that is in it."""
        self._cloud.permissions.grant(member, role, resource)

    def deny(self, permission: str, resource: str = "*") -> None:
        """Deny every caller a permission. Both arguments are glob patterns."""
        self._cloud.permissions.denials.append((permission, resource))

    def move_project(self, project: str, organization: str) -> None:
        """Put a project in another organization, which clones and snapshots cannot cross."""
        self._cloud.warehouse.organizations[project] = organization

    def set_time_zone(self, project: str, zone: str) -> None:
        """Give a project a `default_time_zone`, for the queries that run in it."""
        parse_zone(zone)
        self._cloud.warehouse.time_zones[project] = zone

    def mask_tag(self, tag: str) -> None:
        self._cloud.warehouse.masked_tags[tag] = {"*"}

    def deny_tag(self, tag: str) -> None:
        self._cloud.warehouse.denied_tags[tag] = {"*"}

    def allow_all(self) -> None:
        """Undo `deny`, `mask_tag` and `deny_tag`."""
        with self._cloud.lock:
            self._cloud.permissions.denials.clear()
            self._cloud.warehouse.masked_tags.clear()
            self._cloud.warehouse.denied_tags.clear()

    def add_key(self, name: str, granted: bool = True, projects: Collection[str] = ()) -> None:
        """Register a Cloud KMS key, for all projects or some. Then only registered keys exist."""
        self._cloud.keys.granted[name] = granted
        if projects:
            self._cloud.keys.projects[name] = projects
