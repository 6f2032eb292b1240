"""Run a command against a sandbox. The sandbox and the kernel do the counting."""

import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sandbox_process import Cloud

_SAMPLE_SECONDS = 0.02
_RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True, kw_only=True)
class Conditions:
    call_seconds: float = 0
    job_seconds: float = 0
    limits: bool = False

    def apply(self, cloud: Cloud) -> None:
        latency = {"call_latency": self.call_seconds, "job_latency": self.job_seconds}
        cloud.control("PATCH", "settings", latency | {"quotas": self.limits})


@dataclass(frozen=True, kw_only=True)
class Run:
    """`usage` is the sandbox's counters. `peak_threads` is 0 where there is no /proc."""

    exit_code: int
    log: str
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    peak_threads: int
    sandbox_cpu_seconds: float
    usage: dict
    writes: int

    @property
    def calls(self) -> int:
        return sum(self.usage["calls"].values())

    @property
    def jobs(self) -> int:
        return sum(self.usage["jobs"].values())

    @property
    def refusals(self) -> int:
        return self.usage["rate_limit_refusals"] + self.usage["quota_refusals"]


def measure(cloud: Cloud, command: Sequence[str | Path], conditions: Conditions) -> Run:
    """The conditions hold for this run alone. Its time includes the interpreter's start."""
    conditions.apply(cloud)
    cloud.control("POST", "usage:reset")
    sandbox_cpu = cloud.control("GET", "process")["cpu_seconds"]
    with tempfile.TemporaryFile("w+") as log:
        began, threads = time.monotonic(), 0
        arguments = [*command, f"--endpoint={cloud.url}"]
        with subprocess.Popen(arguments, stdout=log, stderr=log) as process:
            while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
                threads = max(threads, _threads(process.pid))
                time.sleep(_SAMPLE_SECONDS)
        seconds = time.monotonic() - began
        log.seek(0)
        _, status, resources = ended
        run = Run(
            exit_code=os.waitstatus_to_exitcode(status),
            log=log.read(),
            seconds=seconds,
            cpu_seconds=resources.ru_utime + resources.ru_stime,
            peak_bytes=resources.ru_maxrss * _RSS_UNIT_BYTES,
            peak_threads=threads,
            sandbox_cpu_seconds=cloud.control("GET", "process")["cpu_seconds"] - sandbox_cpu,
            usage=cloud.control("GET", "usage"),
            writes=sum(call["mutates"] for call in cloud.control("GET", "calls")["calls"]),
        )
    Conditions().apply(cloud)
    return run


def machine() -> str:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"{os.cpu_count()} cores, {memory:.0f} GiB, {platform.system()} {platform.machine()}, "
        f"Python {platform.python_version()}"
    )


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _threads(pid: int) -> int:
    with suppress(OSError):
        # A folder has two links, and one more for each folder in it.
        return Path(f"/proc/{pid}/task").stat().st_nlink - 2
    return 0
