"""Oversized or malformed input and broken streams get one line, and never a traceback."""

import io
import os
import subprocess
import sys
from pathlib import Path

import pytest
import requests

from bqsync.errors import BqsyncError, UsageError
from bqsync.gcp.credentials import Identity
from bqsync.gcp.proxies import proxies_from_boto

resource = pytest.importorskip("resource")

ROOT = Path(__file__).resolve().parents[2]
REWRITE = ("rewrite", "--map", "us.shop=dr.shop")
PLAN = ("plan", "us.shop=dr.shop", "--endpoint", "http://127.0.0.1:9")
LIMITS = {
    "4 MiB for a config file": (*PLAN, "--config"),
    "4 MiB for a flag file": (*PLAN, "--flagfile"),
    "16 MiB for a SQL file": REWRITE,
    "MiB for a": (*PLAN, "--dbt-manifest"),
}


def in_a_process(*arguments, redirect="", **streams):
    """Run a command line with 1 GB of memory, and return its exit code and stderr."""
    done = subprocess.run(
        ["sh", "-c", f'exec "$@" {redirect}', "sh", sys.executable, "-m", "bqsync", *arguments],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9)),
        stderr=subprocess.PIPE,
        text=True,
        timeout=60,
        **streams,
    )
    return done.returncode, done.stderr


def huge(name):
    Path(name).parent.mkdir(exist_ok=True)
    with Path(name).open("wb") as file:
        file.truncate(3 * 2**30)
    return name


@pytest.mark.parametrize("limit", LIMITS)
def test_an_endless_input_is_refused_within_a_memory_cap(limit):
    code, err = in_a_process(*LIMITS[limit], "/dev/zero")

    assert (code, err.count("\n")) == (2, 1)
    # A manifest is streamed, so its first byte gives it away.
    is_too_large = "/dev/zero is larger than the limit of" in err and limit in err
    assert "bad JSON on line 1" in err if "--dbt-manifest" in LIMITS[limit] else is_too_large


@pytest.mark.parametrize("limit", LIMITS)
def test_an_oversized_file_is_refused(bqsync, limit):
    ran = bqsync(*LIMITS[limit], huge("big"))

    assert ran.code == 2
    assert "big is larger than the limit of" in ran.err and limit in ran.err


def test_oversized_stdin_golden_and_boto_files_are_refused(bqsync, monkeypatch):
    Path("a.sql").write_text("SELECT 1")
    huge("golden/a.sql")
    assert "256 MiB for a golden file" in bqsync(*REWRITE, "a.sql", "--check", "golden").err

    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b" " * (2**24 + 1))))
    assert "stdin is larger than the limit of 16 MiB" in bqsync(*REWRITE).err

    with pytest.raises(UsageError, match="4 MiB for a boto file"):
        proxies_from_boto({"BOTO_CONFIG": "/dev/zero"})


@pytest.mark.parametrize("name", ["big", "/dev/zero"])
def test_an_oversized_credentials_file_is_refused(monkeypatch, name):
    huge("big")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", name)

    for identity in (Identity(), Identity(file=Path(name))):
        with pytest.raises(UsageError, match="4 MiB for a credentials file"):
            identity.load(None, requests.Session())


@pytest.mark.parametrize("text", ["[" * 100_000, "9" * 5000, "[]"], ids=range(3))
def test_an_extreme_credentials_file_is_refused(monkeypatch, text):
    Path("key.json").write_text(text)
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "key.json")

    for identity in (Identity(), Identity(file=Path("key.json"))):
        with pytest.raises(BqsyncError, match="credentials"):
            identity.load(None, requests.Session())


CONFIGS = {
    "lists": ("only = " + "[" * 5000 + "]" * 5000, "deeper than the limit of 32"),
    "fewer lists": ("only = " + "[" * 40 + "]" * 40, "deeper than the limit of 32"),
    "tables": ("pairs = " + "{a=" * 5000 + "1" + "}" * 5000, "deeper than the limit of 32"),
    "dotted key": ("a." * 20_000 + "a = 1", "deeper than the limit of 32"),
    "quoted key": ("[" + "'a' . \"b\"." * 5000 + "c]", "deeper than the limit of 32"),
    "integer": ("concurrency = " + "9" * 5000, "limit of 30 digits"),
    "hexadecimal": ("concurrency = 0x" + "f" * 5000, "limit of 30 digits"),
    "size": (f"max_bytes_billed = '{'9' * 5000}'", "is not a size"),
    "price": (f"price_per_tib = '{'9' * 100_000}x'", "is not a number"),
    "text": (f"only = '{'[' * 300_000}'", "limit of 250,000 characters"),
    "path": (r'dbt_manifest = "a\u0000"', "is not a file's name"),
    "many keys": ("\n".join(f"k{n} = 1" for n in range(5000)), "100 problems"),
}


@pytest.mark.parametrize(("text", "cause"), CONFIGS.values(), ids=CONFIGS)
def test_an_extreme_config_is_refused_briefly(bqsync, text, cause):
    Path("bqsync.toml").write_text(text)

    ran = bqsync(*PLAN)

    assert (ran.code, cause in ran.err) == (2, True), ran.err
    assert max(map(len, ran.err.splitlines())) < 300


RULES = {
    "limit of 5,000": ["a"] * 6000,
    "250,000 characters": ["a+" * 45_000 + str(n) for n in range(3)],
    "nested too deeply": ["DATE(" * 26 + "a" + ")" * 26],
    "100 problems": ["a b c"] * 200,
}


@pytest.mark.parametrize("cause", RULES)
def test_rules_that_would_take_minutes_to_check_are_refused(on_sandbox, shop, cause):
    rules = (f'[[rules]]\ntables = "."\nwhere = "{where}"\n' for where in RULES[cause])
    Path("bqsync.toml").write_text("".join(rules))

    ran = on_sandbox("plan", shop, "--dst-location", "US")

    assert (ran.code, cause in ran.err) == (2, True), ran.err


def test_flag_files_that_multiply_are_refused(bqsync):
    for n in range(40):
        Path(f"{n}.flags").write_text(f"--flagfile={n + 1}.flags\n" * 2)
    Path("40.flags").touch()

    ran = bqsync(*PLAN, "--flagfile", "0.flags")

    assert (ran.code, "limit of 100 flag files" in ran.err) == (2, True)


@pytest.mark.parametrize("flag", ["--config", "--flagfile", "--dbt-manifest"])
@pytest.mark.parametrize("name", ["~nobody-at-all/x", "loop", ".", "x" * 5000], ids=range(4))
def test_a_name_that_cannot_be_opened_is_bad_usage(bqsync, flag, name):
    Path("loop").symlink_to("loop")

    ran = bqsync(*PLAN, flag, name)

    assert (ran.code, "cannot read" in ran.err) == (2, True)


@pytest.mark.parametrize("pattern", ["a{99999999999}", "(" * 2000 + ")" * 2000], ids=range(2))
@pytest.mark.parametrize("flag", ["--include", "--exclude", "--time-columns"])
def test_a_pattern_that_cannot_be_compiled_is_bad_usage(on_sandbox, shop, flag, pattern):
    ran = on_sandbox("sync", shop, flag, pattern)
    users = on_sandbox("usage", "us.shop", "--user-email-pattern", pattern)

    assert (ran.code, ran.err.count(f"{flag}: ")) == (2, 1)
    assert (users.code, users.err.count("--user-email-pattern: ")) == (2, 1)


def test_a_pattern_that_is_too_slow_stops_a_sync_before_it_writes(
    on_sandbox, sandbox, shop, monkeypatch
):
    monkeypatch.setattr("bqsync.config.patterns._SECONDS", 0.05)
    sandbox.create_table(f"us.shop.{'a' * 80}b", "id:INT64")

    ran = on_sandbox("sync", shop, "--exclude", "(a|aa)+$")

    assert (ran.code, "took more than" in ran.err) == (2, True)
    assert "3 copied" in on_sandbox("sync", shop).out


def test_a_pattern_that_hangs_in_re_gets_an_answer(on_sandbox, sandbox, shop):
    sandbox.create_table("us.shop.customer_lifetime_value_by_region_2024", "id:INT64")

    ran = on_sandbox("sync", shop, "--exclude", r"^(\w+_?)+tmp$")

    assert (ran.code, "3 copied" in ran.out) == (0, True)


@pytest.mark.parametrize("text", ["a" + " " * 10**6 + "b", "x\n" * 10**5], ids=["line", "lines"])
def test_a_boto_file_with_too_many_settings_is_refused(text):
    Path("boto").write_text(f"[Boto]\n{text}")

    with pytest.raises(UsageError, match="limit of 20,000 characters"):
        proxies_from_boto({"BOTO_CONFIG": "boto"})


def test_a_boto_file_may_have_comments_after_its_values():
    Path("boto").write_text(
        "[Boto]  # gsutil\nproxy = proxy.example.com  # office\nproxy_port = 3128 ; usual\n"
        "proxy_type = # default\nproxy_user = me\t# work\nproxy_pass = a #b;c\n"
    )

    proxies = proxies_from_boto({"BOTO_CONFIG": "boto"})

    assert proxies["https"] == "http://me:a%20%23b%3Bc@proxy.example.com:3128"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize(
    ("redirect", "arguments"),
    [
        (">/dev/full", ["--help"]),
        (">/dev/full", [*REWRITE, "--json"]),
        (">&-", REWRITE),
        (">&-", ["--version"]),
    ],
)
def test_a_full_or_closed_stdout_is_one_line(redirect, arguments):
    code, err = in_a_process(*arguments, redirect=redirect, input="SELECT 1")

    assert (code, err.count("\n")) == (1, 1)
    assert err.startswith("error: cannot write to stdout: ")


def test_a_pipe_that_nobody_reads_is_one_line():
    reading, writing = os.pipe()
    os.close(reading)
    ended = in_a_process("--help", stdout=writing)
    os.close(writing)

    assert ended == (1, "error: cannot write to stdout: Broken pipe\n")


def test_a_closed_stream_that_is_not_needed_does_no_harm():
    Path("a.sql").write_text("SELECT * FROM us.shop.t")

    assert in_a_process(*REWRITE, "a.sql", "--out", "out", redirect="<&- >&- 2>&-") == (0, "")
    assert "dr" in Path("out/a.sql").read_text()


@pytest.mark.parametrize(
    ("broken", "arguments"),
    [("bqsync.config.load.merge", PLAN), ("bqsync.cli.sql_files.select", REWRITE)],
)
def test_an_unexpected_failure_asks_for_a_report(bqsync, monkeypatch, broken, arguments):
    monkeypatch.setattr(broken, lambda *_, **__: {}["oops"])

    plain, debug = bqsync(*arguments, "--json"), bqsync(*arguments, "--log-level", "debug")

    assert (plain.code, plain.err.count("\n"), plain.document["ok"]) == (1, 1, False)
    assert "unexpected KeyError('oops')" in plain.err and "please report" in plain.err
    assert (debug.code, "Traceback" in debug.err) == (1, True)


def test_credentials_in_the_home_of_no_user_are_bad_usage(on_sandbox, shop):
    ran = on_sandbox("plan", shop, "--src-credentials", "~nobody-at-all/key.json")

    assert (ran.code, "cannot read" in ran.err) == (2, True)
