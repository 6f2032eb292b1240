"""The scripts of `render-sql` are run in the sandbox, and both sides are read back."""

import hashlib

import pytest
from google.api_core.exceptions import BadRequest
from google.cloud import bigquery

import bqsync
from bqsync.cli import main
from tests.support.analyser import start_analyser
from tests.support.identities import Account
from tests.support.scripts import assert_made_equal, render, run
from tests.support.site import finished

BY_DAY = {"timePartitioning": {"type": "DAY", "field": "day"}}
ROWS = [{"id": n, "day": f"2024-01-0{n % 3 + 1}"} for n in range(6)]
TAG = "projects/old-p/locations/us/taxonomies/1/policyTags/2"
EVERY_ROW = "CREATE ROW ACCESS POLICY p ON `{src}.t` GRANT TO ('{caller}') FILTER USING (TRUE)"


def seed(site):
    site.table("{src}.t", "id:INT64,day:DATE", ROWS, **BY_DAY)


def run_plain(site, **options):
    script = bqsync.render_sql(site.spec(**options))
    finished(site.bq.query(f"{script.text}SELECT 1", location=site.destination_location))
    return script


def change_everything(site):
    """Sync a dataset, and then make one change of each kind."""
    seed(site)
    site.sql("""
        CREATE TABLE `{src}.keyed` (id INT64 NOT NULL, n INT64 NOT NULL, r STRUCT<a INT64>);
        CREATE TABLE `{src}.parent` (id INT64, old INT64, PRIMARY KEY (id) NOT ENFORCED)
          OPTIONS (labels = [('tier', 'gold')], require_partition_filter = FALSE);
        INSERT `{src}.parent` VALUES (1, 2);
        CREATE TABLE `{src}.gone` AS SELECT 1 AS id;
        CREATE TABLE `{src}.to_view` AS SELECT 1 AS id;
        CREATE VIEW `{src}.to_table` AS SELECT 1 AS id;
        CREATE FUNCTION `{src}.f`() AS (1)""")
    site.sync()
    site.sql("""
        DELETE `{src}.t` WHERE day = '2024-01-01';
        UPDATE `{src}.t` SET id = 9 WHERE id = 1;
        ALTER TABLE `{src}.t` ADD COLUMN note STRING;
        ALTER TABLE `{src}.keyed` ALTER COLUMN n DROP NOT NULL;
        ALTER TABLE `{src}.keyed` ADD PRIMARY KEY (id) NOT ENFORCED;
        ALTER TABLE `{src}.parent` DROP COLUMN old;
        ALTER TABLE `{src}.keyed` ADD FOREIGN KEY (n) REFERENCES `{src}.parent` (id) NOT ENFORCED;
        DROP TABLE `{src}.gone`;
        DROP TABLE `{src}.to_view`;
        CREATE VIEW `{src}.to_view` AS SELECT note FROM `{src}.t`;
        DROP VIEW `{src}.to_table`;
        CREATE TABLE `{src}.to_table` AS SELECT 2 AS id;
        DROP FUNCTION `{src}.f`;
        CREATE PROCEDURE `{src}.f`() BEGIN SELECT 1; END;
        CREATE TABLE `{src}.types` AS SELECT DATETIME '2024-01-01 01:02:03' AS seen,
          JSON '{"a": 1}' AS j, [STRUCT(NUMERIC '1.5' AS n)] AS r, BIGNUMERIC '1e30' AS big;
        CREATE MATERIALIZED VIEW `{src}.counts` AS SELECT COUNT(*) AS n FROM `{src}.t`""")


@pytest.mark.xdist_group("zetasql")
def test_every_kind_of_change_is_made_by_the_script_alone(site):
    change_everything(site)
    for form in ({}, {"full": True}, {"with_data": True}):
        start_analyser().parse(bqsync.render_sql(site.spec(allow_mass_delete=True), **form).text)
    script = assert_made_equal(site, allow_mass_delete=True)
    assert [*script.files] == (["01-US.sql", "02-EU.sql"] if site.crosses else ["01-US.sql"])
    assert ("\nCOPY " in script.text) is not site.crosses


def test_a_plain_script_holds_what_needs_a_held_rebuild(site):
    seed(site)
    site.sql("CREATE VIEW `{src}.v` AS SELECT id FROM `{src}.t`")
    site.sync()
    site.sql("""
        DROP TABLE `{src}.t`;
        CREATE TABLE `{src}.t` AS SELECT 1 AS n;
        CREATE OR REPLACE VIEW `{src}.v` AS SELECT n FROM `{src}.t`;
        CREATE VIEW `{src}.w` AS SELECT n FROM `{src}.v`;
        CREATE VIEW `{src}.alone` AS SELECT 1 AS n""")

    script = run_plain(site, allow_mass_delete=True)

    assert site.names("{dst}") == ["alone", "t", "v"]
    assert len(site.sql("SELECT id FROM `{dst}.v`")) == 6
    assert "CLONE" not in script.text


def test_a_plain_script_shows_but_does_not_run_the_queries_of_another_location(far):
    seed(far)
    far.table("{dst}.t", "id:INT64,day:DATE", ROWS, **BY_DAY)
    script = run_plain(far)
    assert "[elsewhere]" in script.text
    assert "[elsewhere]" not in "".join(script.files.values())


def test_files_of_an_earlier_and_larger_export_are_not_loaded(far, sandbox):
    seed(far)
    script = render(far)
    sandbox.rows_per_file = 1
    run(far, script)
    sandbox.rows_per_file = 100
    run(far, script)
    far.assert_same_rows()


@pytest.mark.parametrize("rebuilt", [False, True])
def test_a_source_that_was_emptied_since_replaces_nothing(site, rebuilt):
    seed(site)
    site.sync()
    site.sql("ALTER TABLE `{src}.t` ADD COLUMN n INT64; UPDATE `{src}.t` SET n = 1 WHERE TRUE")
    if rebuilt:
        site.sql("ALTER TABLE `{src}.t` DROP COLUMN id")
    script = render(site)
    site.sql("TRUNCATE TABLE `{src}.t`")

    with pytest.raises(BadRequest, match="fewer than the 6 rows"):
        run(site, script)
    assert site.get("{dst}.t").num_rows == 6


def test_what_has_come_back_at_the_source_is_not_deleted(site):
    seed(site)
    site.sync()
    site.sql("DELETE `{src}.t` WHERE day = '2024-01-01'")
    script = render(site)
    site.load("{src}.t", ROWS[:1])

    with pytest.raises(BadRequest, match="has rows again"):
        run(site, script)
    assert site.get("{dst}.t").num_rows == 6


def test_row_policies_come_before_rows_and_grants_survive_a_rebuild(site, sandbox):
    seed(site)
    site.sync()
    site.sql("GRANT `roles/bigquery.dataViewer` ON TABLE `{dst}.t` TO 'user:ann@example.com'")
    site.sql("ALTER TABLE `{src}.t` DROP COLUMN id")
    site.sql(EVERY_ROW.replace("{caller}", sandbox.caller))

    sql = assert_made_equal(site).files["02-EU.sql" if site.crosses else "01-US.sql"]

    assert sql.rindex("ROW ACCESS POLICY") < sql.index("LOAD" if site.crosses else "INSERT")
    (binding,) = site.bq.get_iam_policy(site.name("{dst}.t")).bindings
    assert binding["members"] == {"user:ann@example.com"}


def test_the_defaults_of_a_dataset_expire_nothing(near):
    dataset = near.bq.get_dataset(near.dst)
    dataset.default_table_expiration_ms = dataset.default_partition_expiration_ms = 86_400_000
    near.bq.update_dataset(
        dataset, ["default_table_expiration_ms", "default_partition_expiration_ms"]
    )
    seed(near)
    near.sql("CREATE VIEW `{src}.v` AS SELECT 1 AS n")
    assert_made_equal(near)


def test_a_new_nested_field_takes_a_rebuild(near):
    near.sql("CREATE TABLE `{src}.t` AS SELECT STRUCT(1 AS a) AS r")
    near.sync()
    members = [{"name": name, "type": "INT64"} for name in "ab"]
    near.patch("{src}.t", schema={"fields": [{"name": "r", "type": "RECORD", "fields": members}]})
    assert_made_equal(near)


def test_what_sql_cannot_protect_is_left_out_by_name(near, tmp_path, capsys):
    seed(near)
    tagged = [{"name": "email", "type": "STRING", "policyTags": {"names": [TAG]}}]
    near.table("{src}.people", tagged, [{"email": "a@example.com"}])
    near.table("{src}.nobody", tagged)
    near.sql("CREATE VIEW `{src}.v` AS SELECT * FROM `{src}.nobody`")
    (tmp_path / "07-EU.sql").write_text("-- bqsync: an earlier script")
    (tmp_path / "08-mine.sql").write_text("SELECT 1")
    flags = [*near.options["pairs"], "--endpoint", near.options["endpoint"]]

    assert main(["render-sql", *flags, "--with-data", "--out", str(tmp_path)]) == 1

    told = capsys.readouterr().err
    assert all(f"{near.dst}.{name}" in told for name in ("people", "nobody", "v"))
    assert "--location=US query --nouse_legacy_sql < 01-US.sql" in told
    assert sorted(path.name for path in tmp_path.iterdir()) == ["01-US.sql", "08-mine.sql"]
    near.sql((tmp_path / "01-US.sql").read_text())
    assert near.names("{dst}") == ["t"]


def test_rules_apply_in_a_script_which_never_holds_the_salt(site, monkeypatch):
    salt = "a salt of more than enough characters"
    monkeypatch.setenv("BQSYNC_MASK_SALT", salt)
    site.table("{src}.t", "id:INT64,email:STRING", [{"id": n, "email": "a@b.c"} for n in (1, 2)])
    rules = [{"tables": "t", "where": "id = 1", "mask": {"email": "hash"}, "keep": ["*"]}]
    value = hashlib.sha256(salt.encode()).hexdigest()
    parameter = bigquery.ScalarQueryParameter("bqsync_salt", "STRING", value)

    script = assert_made_equal(
        site, bigquery.QueryJobConfig(query_parameters=[parameter]), rules=rules
    )

    salted = [line for line in script.instructions if "bqsync_salt" in line]
    assert salted and all("--project_id=old-p" in line for line in salted)
    assert script.text.index("bqsync-rules") < script.text.index("MERGE")
    assert "--parameter=bqsync_salt::" in script.text
    assert not any(text in script.text for text in ("COPY", "CLONE", salt, value))
    (row,) = site.sql("SELECT email FROM `{dst}.t`")
    assert row["email"] != "a@b.c"


@pytest.mark.parametrize("synced", [False, True])
def test_a_script_reads_the_instant_although_the_source_changes_after_rendering(site, synced):
    seed(site)
    if synced:
        site.sync()
    site.sql("UPDATE `{src}.t` SET id = 9 WHERE id = 1")
    then, (row,) = site.rows("{src}.t"), site.sql("SELECT CURRENT_TIMESTAMP() AS now")
    script = render(site, as_of=row["now"])
    site.sql("UPDATE `{src}.t` SET id = -1 WHERE TRUE")

    run(site, script)

    assert site.rows("{dst}.t") == then


def test_an_instant_that_time_travel_has_lost_is_not_read_live(near, clock):
    seed(near)
    (row,) = near.sql("SELECT CURRENT_TIMESTAMP() AS now")
    clock.sleep(8 * 24 * 3600)

    script = render(near, as_of=row["now"])

    assert (script.files, "time travel cannot" in script.problems[0]) == ({}, True)


def test_a_table_that_is_too_large_for_one_load_is_left_out_before_its_export(far):
    seed(far)
    far.table("{src}.small", "id:INT64", [{"id": 1}])
    script = render(far, max_load_bytes=50)

    run(far, script)

    (problem,) = script.problems
    assert f"{far.dst}.t:" in problem
    assert "--max-load-bytes" in problem
    assert (far.names("{dst}"), len(far.files())) == (["small"], 1)


def test_a_model_is_not_dropped_since_sql_cannot_check_its_source(near, sandbox):
    seed(near)
    sandbox.create_model(f"{near.dst}.churn")

    script = render(
        near, copy_types=["TABLE", "MODEL"], allow_mass_delete=True, allow_overwrite=True
    )

    assert "DROP MODEL" not in script.text
    assert "churn is still absent" in script.problems[0]


def two_identities(near):
    near.options["src_bucket"] = near.bucket("stage", "US")
    accounts = []
    for name, dataset in (("reader", near.src), ("writer", near.dst)):
        account = Account(near.sandbox, name).grant("bigquery.jobUser", dataset.partition(".")[0])
        account.grant("bigquery.dataOwner", dataset).grant("storage.admin", "gs://stage")
        accounts.append(account.credentials)
    return bqsync.SideCredentials(source=accounts[0], destination=accounts[1])


def test_the_destinations_identity_can_run_a_plain_script_to_its_end(near, sandbox):
    seed(near)
    near.sync()
    near.sql("UPDATE `{src}.t` SET id = id + 10 WHERE TRUE")
    both = two_identities(near)

    script = bqsync.render_sql(near.spec(check_depth="all"), both)

    client = bigquery.Client(
        "new-p", both.destination, client_options={"api_endpoint": sandbox.url}
    )
    finished(client.query(f"{script.text}SELECT 1"))
    assert "[elsewhere] This script runs as the destination's identity" in script.text


def test_each_of_two_identities_runs_the_file_that_names_it(near, sandbox):
    seed(near)
    both = two_identities(near)

    script = bqsync.render_sql(near.spec(), both, with_data=True)

    assert [line.split()[-1] for line in script.instructions[1:3]] == ["source", "destination"]
    for sql, project, account in zip(
        script.files.values(), ("old-p", "new-p"), (both.source, both.destination), strict=True
    ):
        client = bigquery.Client(project, account, client_options={"api_endpoint": sandbox.url})
        finished(client.query(sql))
    near.assert_same_rows()


def test_the_full_script_does_not_depend_on_the_destination(site):
    seed(site)
    site.sql("CREATE VIEW `{src}.v` AS SELECT id FROM `{src}.t`")
    before = bqsync.render_sql(site.spec(), full=True)
    finished(site.bq.query(before.text, location=site.destination_location))
    assert site.names("{dst}") == ["t", "v"]
    site.sync()
    site.load("{src}.t", [{"id": 7, "day": "2024-03-01"}])

    assert bqsync.render_sql(site.spec(), full=True) == before
    assert before.files["new-p/sales_eu/tables/t.sql"].count("FARM_FINGERPRINT") == 2


def test_a_script_keeps_the_labels_of_the_destination_if_asked(near):
    seed(near)
    near.sync()
    near.patch("{dst}.t", labels={"owner": "ops"})
    near.sql("ALTER TABLE `{src}.t` DROP COLUMN id")
    run_plain(near, keep_labels=["owner"], clone=True)
    assert_made_equal(near, keep_labels=["owner"], clone=True)
    assert near.get("{dst}.t").labels["owner"] == "ops"


def test_access_that_sql_does_not_change_is_named(near):
    near.sql("GRANT `roles/bigquery.dataViewer` ON SCHEMA `{src}` TO 'user:ann@example.com'")
    script = render(near)
    assert script.files == {}
    assert "ann@example.com" in script.instructions[-1]


def test_an_expiry_beyond_the_last_timestamp_is_rendered(near):
    near.table("{src}.t", "id:INT64", expirationTime=str(2**63 - 1))
    assert "TIMESTAMP '9999-12-31 23:59:59.999" in run_plain(near).text
