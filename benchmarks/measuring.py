"""Run a command against a sandbox. The sandbox and Linux do the counting."""

import os
import platform
import re
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sandbox_process import Cloud
from warehouses import DESTINATION, SOURCE

DIFFERENCES_FOUND = 3
# The scheduler's 40, and those that renew leases.
MOST_THREADS = 56
# With PYTHONPATH, every install would run the checkout's code.
OWN_CODE = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
_SAMPLE_SECONDS = 0.02


@dataclass(frozen=True, kw_only=True)
class Conditions:
    call_seconds: float = 0
    job_seconds: float = 0
    limits: bool = False

    def apply(self, cloud: Cloud) -> None:
        latency = {"call_latency": self.call_seconds, "job_latency": self.job_seconds}
        cloud.control("PATCH", "settings", latency | {"quotas": self.limits})


LIKE_BIGQUERY = Conditions(call_seconds=0.05, job_seconds=1, limits=True)


@dataclass(frozen=True, kw_only=True)
class Run:
    """`usage` is the sandbox's counters."""

    exit_code: int
    log: str
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    peak_threads: int
    sandbox_cpu_seconds: float
    usage: dict
    writes: int
    jobs_in_a_row: int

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
        began_ms = int(time.time() * 1000)
        began, peaks = time.monotonic(), Counter[str]()
        arguments = [*command, f"--endpoint={cloud.url}"]
        with subprocess.Popen(arguments, stdout=log, stderr=log, env=OWN_CODE) as process:
            while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
                peaks |= _status(process.pid)
                time.sleep(_SAMPLE_SECONDS)
        seconds = time.monotonic() - began
        log.seek(0)
        _, status, resources = ended
        run = Run(
            exit_code=os.waitstatus_to_exitcode(status),
            log=log.read(),
            seconds=seconds,
            cpu_seconds=resources.ru_utime + resources.ru_stime,
            peak_bytes=peaks["VmHWM"] * 1024,
            peak_threads=peaks["Threads"],
            sandbox_cpu_seconds=cloud.control("GET", "process")["cpu_seconds"] - sandbox_cpu,
            usage=cloud.control("GET", "usage"),
            writes=sum(call["mutates"] for call in cloud.control("GET", "calls")["calls"]),
            # This makes calls of its own, so it comes after the counters.
            jobs_in_a_row=in_a_row(
                [job for side in (SOURCE, DESTINATION) for job in cloud.job_times(side, began_ms)]
            ),
        )
    Conditions().apply(cloud)
    return run


def in_a_row(jobs: Sequence[tuple[int, int]]) -> int:
    """Count the longest series of jobs in which each was created after the one before had ended."""
    count = free_at = 0
    for created, ended in sorted(jobs, key=lambda job: job[1]):
        if created >= free_at:
            count, free_at = count + 1, ended
    return count


def machine() -> str:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"{os.cpu_count()} cores, {memory:.0f} GiB, {platform.system()} {platform.machine()}, "
        f"Python {platform.python_version()}"
    )


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _status(pid: int) -> Counter[str]:
    """The peak memory that `wait4` reports would start from this process's own."""
    found = re.findall(r"^(VmHWM|Threads):\s+(\d+)", Path(f"/proc/{pid}/status").read_text(), re.M)
    return Counter({name: int(value) for name, value in found})
