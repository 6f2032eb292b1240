import os
import shlex
import signal
from pathlib import Path

import pytest

QUICK = ("--assumption", "stale-etag,drive-scope")


def test_a_problem_is_printed_with_its_fix(on_sandbox, sandbox, shop):
    assert on_sandbox("doctor", shop).code == 0
    sandbox.deny("bigquery.tables.create", "dr.shop")

    ran, document = on_sandbox("doctor", shop), on_sandbox("doctor", shop, "--json").document

    assert (ran.code, document["ok"]) == (1, False)
    assert "Caller: user:sandbox@example.com" in ran.out
    assert ran.out.startswith("problem: ")
    assert len(ran.out.splitlines()) < 15
    assert "missing     bigquery.tables.create" in on_sandbox("doctor", shop, "--verbose").out
    assert f"fix: {document['problems'][0]['fix']}\n" in ran.out
    assert sandbox.writes == []


def test_a_missing_backup_dataset_needs_the_right_to_create_it(on_sandbox, sandbox, shop):
    arguments = ("doctor", shop, "--backup-dataset", "vault.backups", "--json")
    sandbox.create_dataset("vault.other")
    assert on_sandbox(*arguments).code == 0
    sandbox.deny("bigquery.datasets.create")

    (problem,) = on_sandbox(*arguments).document["problems"]

    assert "lacks bigquery.datasets.create on vault" in problem["message"]
    sandbox.create_dataset("vault.backups")
    assert on_sandbox(*arguments).code == 0


@pytest.mark.parametrize("command", ["sync", "doctor"])
def test_several_locations_get_a_command_each(bqsync, on_sandbox, sandbox, shop, command):
    sandbox.create_dataset("us.paris", location="EU")
    sandbox.create_table("us.paris.t", "id:INT64", [{"id": 1}])

    ran = on_sandbox(command, "us.*=dr.*", "--exclude", "^tmp")

    lines = [line for line in (ran.out + ran.err).splitlines() if "--src-location=" in line]
    assert (ran.code, len(lines)) == (1, 2)
    assert all("--exclude=^tmp" in line for line in lines)
    assert [bqsync(*shlex.split(line)[1:]).code for line in lines] == [0, 0]
    if command == "sync":
        assert sandbox.rows("dr.paris.t") == [{"id": 1}]
        assert len(sandbox.rows("dr.shop.orders")) == 2


def test_the_self_test_announces_itself_and_needs_no_target(on_sandbox):
    Path("bqsync.toml").write_text('[targets.dr]\npairs = ["a.b=c.d"]\n')

    ran = on_sandbox("doctor", "--self-test", "lab-p", *QUICK)

    assert ran.code == 0
    assert ran.out.index("It will create up to") < ran.out.index("held       stale-etag")
    assert "not tried  drive-scope" in ran.out
    assert "1 held, 0 failed, 1 not tried" in ran.out


@pytest.mark.parametrize(
    "denied", ["nothing", "bigquery.datasets.create", "bigquery.datasets.[ud]*"]
)
def test_its_json_holds_no_names(on_sandbox, sandbox, denied):
    sandbox.deny(denied)

    ran = on_sandbox("doctor", "--self-test", "lab-p", "--json", *QUICK)

    assert ran.document["ok"] is (ran.code == 0) is (denied == "nothing")
    assert "lab-p" not in ran.out
    assert "lab-p" in ran.err


def test_ctrl_c_removes_the_datasets(on_sandbox, sandbox):
    def interrupt(call):
        if call.method == "datasets.insert" and len(sandbox.writes) == 1:
            os.kill(os.getpid(), signal.SIGINT)

    sandbox.after_call.append(interrupt)

    ran = on_sandbox("doctor", "--self-test", "lab-p", "--json")

    assert (ran.code, ran.document["interrupted"]) == (1, True)
    methods = [call.method for call in sandbox.writes]
    assert methods.count("datasets.insert") == methods.count("datasets.delete")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--self-test", "a.b"], "is not a project"),
        (["--self-test", ""], "needs a value"),
        (["--self-test", "p", "--assumption", "stale-etg"], "stale-etag"),
        (["--self-test", "p", "--test-key", "k"], "is not a key"),
        (["a.b=c.d", "--assumption", "stale-etag"], "add --self-test"),
        ([], "no datasets"),
    ],
)
def test_bad_usage(on_sandbox, sandbox, arguments, words):
    ran = on_sandbox("doctor", *arguments)

    assert (ran.code, sandbox.calls) == (2, [])
    assert words in ran.err
