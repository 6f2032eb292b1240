import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from bqsync import Spec, __version__
from bqsync.cli.app import build
from bqsync.cli.help import describe
from bqsync.cli.reference import reference

COMMANDS = build().commands


def test_the_reference_is_current():
    page = Path(__file__).parents[2] / "docs" / "reference" / "cli.md"
    assert page.read_text(encoding="utf-8") == reference(), "run `make reference`"


@pytest.mark.parametrize("name", COMMANDS)
def test_help_fits_80_columns_and_hides_the_older_spellings(bqsync, monkeypatch, name):
    monkeypatch.setenv("COLUMNS", "80")
    assert len(bqsync(name, "--help").out.splitlines()) <= 60
    ran = bqsync(name, "--help-all")
    assert ran.code == 0
    assert {len(line) for line in ran.out.splitlines() if line[:1] in ("│", "╭", "╰")} == {80}
    assert "project-datasets" not in ran.out
    assert "table-or-views" not in ran.out


def test_a_command_shows_only_what_affects_it_and_accepts_the_rest(bqsync, on_sandbox, shop):
    assert "--max-shrink" not in bqsync("sync", "--help").out
    assert "--max-shrink" in bqsync("sync", "--help-all").out
    assert "--backup-dataset" not in bqsync("verify", "--help-all").out
    assert "--allow-overwrite " in bqsync("destroy", "--help").out.partition("Options")[2]
    assert on_sandbox("verify", shop, "--backup-dataset", "dr.backups").code == 3


def test_include_and_exclude_in_every_place(spec_of, monkeypatch):
    wanted = Spec(pairs=["a.b=c.d"], table_or_views_to_copy=["x"], table_or_views_to_exclude=["y"])
    assert Spec(pairs=["a.b=c.d"], include=["x"], exclude="y") == wanted == replace(wanted)
    assert spec_of("sync", "a.b=c.d", "--include", "x", "--exclude=y") == wanted
    assert spec_of("sync", "a.b=c.d", "--table-or-views-to-copy=x", "--exclude=y") == wanted
    Path("bqsync.toml").write_text('include = ["x"]')
    monkeypatch.setenv("BQSYNC_EXCLUDE", "y")
    assert spec_of("sync", "a.b=c.d") == wanted


def test_n_writes_nothing_even_after_an_empty_variable(on_sandbox, sandbox, shop):
    assert on_sandbox("sync", shop, "-n").code == 0
    assert on_sandbox("sync", shop, "--exclude", "-n").code == 2
    assert sandbox.writes == []


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_examples_that_use_its_own_options(name):
    command = COMMANDS[name]
    words = shlex.split(describe(command).example)
    assert words[:2] == ["bqsync", name]
    flags = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
    assert {word for word in words if word.startswith("--")} <= flags


@pytest.mark.parametrize("arguments", [["--version"], ["sync", "--version"], ["-version=True"]])
def test_version(bqsync, arguments):
    assert bqsync(*arguments) == (0, f"bqsync {__version__}\n", "")


def test_help_and_version_load_nothing_slow():
    script = """
import sys
from bqsync.cli import main
for arguments in ([], ["--help"], ["--version"], ["sync", "--help"]):
    assert main(arguments) == 0
slow = {"google", "sqlglot", "jinja2", "rich", "pydantic", "duckdb", "yaml", "requests"}
sys.exit(", ".join(slow & set(sys.modules)) or 0)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_shell_completion(bqsync, monkeypatch, capsys):
    monkeypatch.setenv("_BQSYNC_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "bqsync sync --src-b")
    monkeypatch.setenv("COMP_CWORD", "2")
    with pytest.raises(SystemExit):
        bqsync()
    assert capsys.readouterr().out.split() == ["--src-bucket"]
