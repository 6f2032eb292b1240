"""One declaration gives an option its flag, checks and place in the help."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

import pytest
import typer
from typer.testing import CliRunner

from bqsync.cli.options import command
from bqsync.config import values
from bqsync.config.options import Topic, option
from bqsync.config.settings import check
from bqsync.config.spec import Spec
from bqsync.errors import UsageError


@dataclass(frozen=True)
class Limits:
    lag: timedelta | None = option(None, Topic.JOBS, "Lag.", "TIME", values.duration)
    loss: float = option(10.0, Topic.JOBS, "Loss.", "PERCENT", values.percent, maximum=100)
    elsewhere: bool = option(False, Topic.JOBS, "Another command's.", commands=("other",))
    rules: tuple = option((), Topic.JOBS, "Rules.", read=values.tables, file_only=True)


@command()
def show(limits: Limits, as_of: object = option(None, Topic.JOBS, "Time.", "TIME", values.time)):
    print(repr((limits, as_of)))
    return 3


def run(*arguments):
    app = typer.Typer()
    app.command()(show)
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_flags_become_arguments_and_the_result_is_the_exit_code():
    ran = run("--lag=90min", "--loss=2.5%", "--as-of=2025-01-31T09:00+01:00")
    expected = Limits(timedelta(minutes=90), 2.5), datetime(2025, 1, 31, 8, tzinfo=UTC)
    assert (ran.exit_code, ran.stdout) == (3, f"{expected!r}\n")
    assert run().stdout == f"{(Limits(), None)!r}\n"


def test_every_bad_flag_is_reported_at_once():
    with pytest.raises(UsageError) as raised:
        run("--lag=1m", "--loss=101", "--as-of=")
    assert raised.value.problems == (
        "--lag: '1m' is not a duration; write it as 90s, 30min, 12h, 7d or 4w",
        "--loss: 101.0 is too large; give 100 or less",
        "--as-of needs a value",
    )


@pytest.mark.parametrize("flag", ["--elsewhere", "--rules=x"])
def test_an_option_of_another_command_or_of_the_file_has_no_flag(flag):
    assert run(flag).exit_code == 2


def test_tables_must_be_an_array_of_tables():
    assert values.tables([{"table": "a"}]) == [{"table": "a"}]
    with pytest.raises(ValueError, match="double brackets"):
        values.tables({"table": "a"})


def test_a_spec_is_checked_by_its_declarations():
    spec = Spec(pairs=["a.b=c.d"], access="all", concurrency=0, time_columns="(", check_depth=2)
    settings, problems = check(spec, date(2025, 1, 1))
    flags = [problem.partition(":")[0] for problem in problems]
    assert flags == ["--time-columns", "--access", "--concurrency"]
    assert settings.check_depth == 2
