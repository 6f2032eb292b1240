"""`bqsync restore`, and what a sync says about it."""

import re
import shlex
from pathlib import Path

import pytest

LEDGER = "dr.shop._bqsync_ledger"
BACKUPS = ("--backup-dataset", "dr.backups")


@pytest.fixture
def emptying(shop, sandbox, on_sandbox):
    """The arguments of a sync that would drop both objects of the destination."""
    sandbox.create_dataset("dr.backups")
    sandbox.create_dataset("us.empty")
    on_sandbox("sync", shop)
    return "sync", "us.empty=dr.shop", "--allow-mass-delete", "--allow-overwrite"


def test_the_printed_command_undoes_the_run(emptying, sandbox, on_sandbox, bqsync):
    synced = on_sandbox(*emptying, *BACKUPS, "--report", "run.html")
    assert sandbox.tables("dr.shop") == [LEDGER]
    (command,) = re.findall("To undo this run: `(.*)`", synced.out)
    assert command in Path("run.html").read_text(encoding="utf-8")
    arguments = shlex.split(command)[1:]

    listed = on_sandbox("restore", *BACKUPS)
    assert re.search(rf"^{arguments[1]} +sync .* 2 +2 rows, .* dr\.shop$", listed.out, re.MULTILINE)
    assert "create table dr.shop.orders" in bqsync(*arguments, "--dry-run").out
    assert sandbox.tables("dr.shop") == [LEDGER]
    restored = bqsync(*arguments)

    assert (restored.code, len(sandbox.rows("dr.shop.orders"))) == (0, 2)
    assert "Restored: 2 copied" in restored.out


def test_json_and_saved_settings(emptying, sandbox, on_sandbox):
    # `only` in the file names source objects, and is not the restore's.
    Path("bqsync.toml").write_text('backup_dataset = "dr.backups"\nkeep_backups = "2d"\n')
    synced = on_sandbox(*emptying, "--json").document
    with Path("bqsync.toml").open("a") as file:
        file.write('only = ["us.shop.recent"]\n')

    (run,) = on_sandbox("restore", "--json").document["runs"]
    restored = on_sandbox("restore", "LAST", "--only", "`dr:shop.orders`", "--json").document

    assert synced["undo"].startswith(f"bqsync restore {run['run']} ")
    assert (run["backups"], run["destinations"], run["ended"]) == (2, ["dr.shop"], True)
    assert (restored["command"], restored["ok"]) == ("restore", True)
    assert sandbox.tables("dr.shop") == [LEDGER, "dr.shop.orders"]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["last"], 2, "give --backup-dataset"),
        (["last", "--backup-dataset", ""], 2, "--backup-dataset"),
        (["last", *BACKUPS, "--only", ""], 2, "--only"),
        (["last", *BACKUPS, "--only", "orders"], 2, "--only: 'orders'"),
        ([*BACKUPS, "--only", "dr.shop.orders"], 2, "give the run to undo"),
        (["last", "--backup-dataset", "dr.absent"], 1, "does not exist"),
        (["last", *BACKUPS], 1, "the backups of no sync"),
    ],
)
def test_a_mistake_is_named(sandbox, on_sandbox, arguments, code, message):
    sandbox.create_dataset("dr.backups")

    ran = on_sandbox("restore", *arguments)

    assert (ran.code, message in ran.err) == (code, True), ran.err
