"""Identities as the command line and the config file give them."""

from pathlib import Path

from tests.support.identities import Account


def test_key_files_are_found_beside_the_config_file_and_logs_go_as_the_writer(sandbox, on_sandbox):
    sandbox.create_dataset("old-p.sales")
    sandbox.create_dataset("new-p.sales")
    sandbox.create_bucket("handover", "US")
    sandbox.query("CREATE TABLE `old-p.sales.t` AS SELECT 1 AS id")
    (folder := Path("etc")).mkdir()
    for name, project in (("reader", "old-p"), ("writer", "new-p")):
        account = Account(sandbox, name).grant("bigquery.admin", project)
        account.grant("storage.admin", "gs://handover").key_file(folder)
        sandbox.grant(account.member, "logging.logEntries.create", project)
    (folder / "bqsync.toml").write_text(
        'pairs = ["old-p.sales=new-p.sales"]\nsrc_bucket = "handover"\n'
        'src_credentials = "reader.json"\ndst_credentials = "writer.json"\n'
    )

    ran = on_sandbox("sync", "--config", folder / "bqsync.toml", "--gcp-logging-monitoring")

    assert ran.code == 0, ran.err
    assert sandbox.rows("new-p.sales.t") == sandbox.rows("old-p.sales.t")
    assert {c.caller for c in sandbox.calls if c.method == "entries.write"} == {account.member}


def test_apply_swaps_the_identities_of_a_reversed_plan(sandbox, on_sandbox, clock):
    sandbox.create_dataset("old-p.sales")
    sandbox.create_dataset("new-p.sales")
    sandbox.create_bucket("handover", "US")
    sandbox.query("CREATE TABLE `old-p.sales.t` AS SELECT 1 AS id")
    for name, project in (("old", "old-p"), ("new", "new-p")):
        account = Account(sandbox, name).grant("bigquery.admin", project)
        account.grant("storage.admin", "gs://handover").key_file(Path())
    Path("bqsync.toml").write_text(
        'pairs = ["old-p.sales=new-p.sales"]\nsrc_bucket = "handover"\n'
        'src_credentials = "old.json"\ndst_credentials = "new.json"\n'
    )
    assert on_sandbox("sync").code == 0
    clock.sleep(60)
    sandbox.append_rows("new-p.sales.t", [{"id": 2}])
    assert on_sandbox("plan", "--reverse", "--out", "plan.json").code == 0

    ran = on_sandbox("apply", "plan.json")

    assert ran.code == 0, ran.err
    assert sorted(row["id"] for row in sandbox.rows("old-p.sales.t")) == [1, 2]
