import shlex
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

FILE = Path("bqsync.toml")
KEY = "projects/us/locations/us/keyRings/ring/cryptoKeys/key"


def written():
    return tomllib.loads(FILE.read_text())


def next_commands(ran):
    assert ran.code == 0, ran.err
    return [shlex.split(line)[1:] for line in ran.out.partition("Next:\n")[2].splitlines()]


def test_a_replica_syncs_with_backups(bqsync, on_sandbox, sandbox, shop):
    (doctor,) = next_commands(on_sandbox("init", "us.shop=dr.new", "--exclude", r"^tmp_\d"))
    assert written()["exclude"] == [r"^tmp_\d"]
    assert "endpoint" not in written()
    assert bqsync(*doctor).code == 0
    assert on_sandbox("sync").code == 0
    sandbox.append_rows("us.shop.orders", [{"id": 3, "day": "2025-01-02"}])
    assert on_sandbox("sync").code == 0
    assert len(sandbox.rows("dr.new.orders")) == 3
    assert on_sandbox("restore", "last").code == 0
    assert len(sandbox.rows("dr.new.orders")) == 2


def test_staging_copies_no_row_before_the_scan(bqsync, on_sandbox, sandbox, shop, monkeypatch):
    sandbox.create_table("us.shop.people", "email:STRING", [{"email": "ann@example.com"}])
    (scan,) = next_commands(on_sandbox("init", shop, "--for", "staging"))
    assert scan[:2] == ["scan", "--write"]
    early = on_sandbox("sync", "--json")
    assert early.code == 1
    states = {each["state"] for each in early.document["objects"] if each["kind"] == "table"}
    assert states == {"refused"}

    monkeypatch.setenv("BQSYNC_MASK_SALT", "0123456789abcdef")
    assert bqsync(*scan).code == 0
    assert on_sandbox("sync").code == 0
    (row,) = sandbox.rows("dr.shop.people")
    assert row["email"] != "ann@example.com"


def test_a_move_names_its_buckets_and_mappings(on_sandbox, sandbox, shop):
    sandbox.create_dataset("us.other")
    sandbox.create_table("us.other.t", "id:INT64")
    sandbox.create_view("us.shop.outside", "SELECT id FROM `us.other.t`")
    sandbox.create_table("us.shop.secret", "id:INT64", encryptionConfiguration={"kmsKeyName": KEY})
    ran = on_sandbox("init", "us.shop=eu.shop", "--for", "migration", "--dst-location", "eu")
    assert written() == {
        "pairs": ["us.shop=eu.shop"],
        "dst_location": "EU",
        "src_bucket": "us-bqsync-us",
        "dst_bucket": "eu-bqsync-eu",
    }
    assert "buckets create gs://eu-bqsync-eu --location=EU" in ran.out
    assert "gcloud kms keys create projects/eu/locations/europe/" in ran.out
    assert f'# kms_keys = ["{KEY}=' in FILE.read_text()
    assert '# refs = ["us.other=eu.other_eu"]' in FILE.read_text()


def test_each_location_gets_a_target(bqsync, on_sandbox, sandbox, shop):
    sandbox.create_dataset("us.paris", location="EU")
    sandbox.create_table("us.paris.t", "id:INT64", [{"id": 1}])
    commands = next_commands(on_sandbox("init", "us.*=dr.*"))
    assert [command[2] for command in commands] == ["eu", "us"]
    assert [bqsync("sync", *command[1:]).code for command in commands] == [0, 0]
    assert sandbox.rows("dr.paris.t") == [{"id": 1}]
    assert len(sandbox.rows("dr.shop.orders")) == 2


def test_no_file_is_overwritten_or_left_by_a_failure(on_sandbox, shop):
    assert "us.typo does not exist" in on_sandbox("init", "us.typo=dr.shop").err
    assert "not a location" in on_sandbox("init", "us.shop=dr.new", "--dst-location", "EU.").err
    assert not FILE.exists()
    FILE.write_text("# mine\n")
    assert on_sandbox("init", shop).code == 2
    assert FILE.read_text() == "# mine\n"


def test_a_dbt_project_suggests_the_sources(on_sandbox, shop):
    Path("dbt_project.yml").touch()
    Path("target").mkdir()
    shutil.copy(Path(__file__).parents[1] / "fixtures/dbt/manifest.json", "target")
    ran = on_sandbox("init")
    assert ran.code == 2
    assert "bqsync init shop-us." in ran.err
    assert on_sandbox("init", shop).code == 0
    assert '# dbt_manifest = "target/manifest.json"' in FILE.read_text()


@pytest.mark.usefixtures("shop")
def test_a_terminal_is_asked(on_sandbox, monkeypatch):
    answers = iter(["us.shop=dr.new", "what?", "Migration", "EU"])
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setattr("typer.prompt", lambda *_: next(answers))
    assert "for a migration" in on_sandbox("init").out
    assert written()["dst_location"] == "EU"
