"""Run an earlier release of bqsync, taken from the repository's history, against a sandbox."""

import json
import os
import subprocess
import sys
import tarfile
from io import BytesIO
from pathlib import Path

import pytest

FIRST, SECOND = "94d0198", "dfd9f77"
_REPOSITORY = Path(__file__).parents[2]

# Reads one command line after another. Its clock is the test's: each sleep is left in a file.
_PROGRAM = """
import contextlib, io, json, os, sys, threading
import bqsync.gcp.connection
from bqsync.cli import main

assert bqsync.__file__.startswith(os.getcwd()), bqsync.__file__

class Clock:
    time, lock = 0, threading.Lock()

    def now(self):
        return Clock.time

    def sleep(self, seconds):
        until = Clock.time + seconds
        with Clock.lock:
            Clock.time = max(Clock.time, until)
            with open("time.new", "w") as file:
                file.write(repr(Clock.time))
            os.replace("time.new", "time")

bqsync.gcp.connection.Clock = Clock
for line in sys.stdin:
    Clock.time, words = json.loads(line)
    Clock().sleep(0)
    said = io.StringIO()
    with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
        code = main(words)
    print(json.dumps([code, said.getvalue()]), flush=True)
"""


class Release:
    """The command line of one commit. All its runs share a process, since starting one is slow."""

    def __init__(self, commit, folder):
        self.commit, self._folder = commit, folder
        with tarfile.open(fileobj=BytesIO(_archive(commit))) as archive:
            archive.extractall(folder, filter="data")
        kept = {name: os.environ[name] for name in ("PATH", "SYSTEMROOT") if name in os.environ}
        self._process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM],
            cwd=folder,
            env=kept | {"HOME": str(folder), "PYTHONPATH": str(folder)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def run(self, sandbox, clock, *words):
        """Run a command, which must succeed."""

        def catch_up(_=None):
            clock.sleep(max(0, float((self._folder / "time").read_text()) - clock.now()))

        line = [clock.now(), [*map(str, words), "--endpoint", sandbox.url]]
        sandbox.before_call.append(catch_up)
        try:
            print(json.dumps(line), file=self._process.stdin, flush=True)
            code, said = json.loads(self._process.stdout.readline())
        finally:
            sandbox.before_call.remove(catch_up)
        catch_up()
        assert code == 0, said

    def close(self):
        self._process.communicate()


def _archive(commit):
    command = ["git", "-C", str(_REPOSITORY), "archive", commit, "bqsync"]
    try:
        return subprocess.run(command, capture_output=True, check=True).stdout
    except (FileNotFoundError, subprocess.CalledProcessError):
        pytest.skip(f"needs git, and a clone whose history has commit {commit}")
