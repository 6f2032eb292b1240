from pathlib import PurePosixPath, PureWindowsPath

import pytest

from bqsync.model import actions
from bqsync.model.names import DatasetName, Folder
from bqsync.model.objects import Kind
from bqsync.model.plan import Risk, State, Subject
from bqsync.model.scratch import NO_RUN
from bqsync.script.render import file_paths, render_script
from tests.unit.report import samples
from tests.unit.report.samples import DESTINATION, outcome, step, subject

TABLE = DESTINATION.child("t")
SCHEMA = {"schema": {"fields": [{"name": "id", "type": "INTEGER"}]}}
EXPECTED = actions.Expected(samples.SOURCE.child("t"), 1, 1)


def script_of(*steps):
    return render_script(samples.plan(steps=steps))


def live_sql(script):
    return " ".join(line for line in script.text.splitlines() if line and not line.startswith("--"))


def test_a_script_holds_sql_in_step_order_and_comments_for_the_rest():
    script = render_script(samples.busy_plan())
    assert live_sql(script) == (
        "CREATE OR REPLACE VIEW `eu.sales.recent` AS SELECT id, day FROM eu.sales.orders; "
        "DROP TABLE IF EXISTS `eu.sales.old`;"
    )
    for comment in (
        "[refused] routine eu.sales.purge: writes to us.logs (unsafe)",
        "[skipped] model eu.sales.churn: models are not copied",
        "[destructive] table eu.sales.old: gone from the source",
        "[no SQL] copy job from us.sales.orders$19900130 to eu.sales.orders$19900130",
        "[no SQL] revoke WRITER from allUsers",
        "[warning] eu-stage has no default key",
    ):
        assert f"-- {comment}\n" in script.text
    assert not script.ok


def test_each_object_with_something_to_say_gets_a_file():
    script = render_script(samples.busy_plan())
    names = ["dataset", "models/churn", "routines/purge", "tables/old", "tables/orders"]
    assert list(script.files) == [f"eu/sales/{name}.sql" for name in [*names, "tables/recent"]]
    assert script.files["eu/sales/tables/old.sql"] in script.text


def test_an_empty_plan_says_so():
    script = render_script(samples.plan([outcome("t", State.UNCHANGED)]))
    assert script.text.endswith("-- Nothing to do.\n")
    assert (script.files, script.ok) == ({}, True)


def test_a_job_that_creates_its_table_shows_the_table():
    script = script_of(step("t", samples.copy("t", creates=SCHEMA)))
    assert live_sql(script) == "CREATE TABLE `eu.sales.t` (   `id` INT64 );"


def test_queries_are_printed_as_they_run():
    query = actions.Query("SELECT  1 -- one", "EU")
    script = script_of(
        step("t", actions.TakeFingerprints(TABLE, query)),
        step("t", actions.Export(query, Folder("b", "x/"), EXPECTED)),
    )
    assert "-- Runs in EU.\nSELECT  1 -- one\n;\n" in script.text
    assert "gs://b/x/1/part-*.avro" in live_sql(script)


def test_conditional_sql_is_commented_out():
    delete = actions.ChangeRows(TABLE, actions.Query("DELETE FROM t\rWHERE TRUE", "EU"))
    script = script_of(step("t", delete, conditional=True))
    assert live_sql(script) == ""
    assert "-- [conditional]" in script.text
    assert "-- DELETE FROM t\n-- WHERE TRUE;\n" in script.text


def test_a_swap_is_commented_out_because_a_script_cannot_fill_the_staging_table():
    staging = NO_RUN.staging(TABLE, "rebuild")
    fill = actions.Copy(
        source=actions.Piece(EXPECTED.source),
        destination=actions.Piece(staging),
        location="EU",
        key=None,
    )
    rename = actions.Query("ALTER TABLE s RENAME TO t", "EU")
    script = script_of(
        step("t", fill),
        step("t", actions.Drop(actions.Piece(TABLE), Kind.TABLE), risk=Risk.DESTROY),
        step("t", actions.Rename(staging=staging, table=TABLE, query=rename)),
        step("u", actions.Drop(actions.Piece(DESTINATION.child("u")), Kind.VIEW)),
    )
    assert live_sql(script) == "DROP VIEW IF EXISTS `eu.sales.u`;"
    assert "-- DROP TABLE IF EXISTS `eu.sales.t`;" in script.text
    assert script.text.count("-- [held]") == 2


def test_rows_are_not_put_in_a_table_whose_tags_a_script_cannot_set():
    field = {"name": "email", "type": "STRING", "policyTags": {"names": ["tag"]}}
    script = script_of(
        step("t", actions.CreateTable(TABLE, Kind.TABLE, {"schema": {"fields": [field]}})),
        step("t", actions.ChangeRows(TABLE, actions.Query("INSERT t SELECT * FROM s", "EU"))),
    )
    assert "INSERT" in script.text
    assert "INSERT" not in live_sql(script)


def test_metadata_never_escapes_a_comment():
    script = render_script(samples.hostile_plan())
    assert "DROP TABLE t" in script.text
    assert live_sql(script) == ""
    assert script.text.replace("\n", "").isprintable()


NAMES = [
    *("orders", "Orders", "ORDERS", "a b", "a_b", "a/b", "a\\b", "..", "../../up", "/etc/x", "C:x"),
    *("con", "NUL", "com1", "trailing.", "", "\u00e9", "e\u0301", "x" * 1024, "x" * 1023),
]


def test_paths_are_safe_and_distinct_on_every_system():
    subjects = [
        Subject(kind, dataset.child(name))
        for dataset in (DESTINATION, DatasetName("eu", "Sales"), DatasetName("a.com:p", "aux"))
        for kind in (Kind.TABLE, Kind.ROUTINE)
        for name in NAMES
    ]
    paths = list(file_paths(subjects).values())
    assert len({path.casefold() for path in paths}) == len(subjects)
    assert len({path.casefold().rsplit("/", 2)[0] for path in paths}) == 3
    for path in paths:
        parts = PurePosixPath(path).parts
        assert parts == PureWindowsPath(path).parts
        assert len(parts) == 4
        assert all(part.removesuffix(".sql").replace("~", "").isascii() for part in parts)
        assert not set(path.removesuffix(".sql")) & set('.:*?"<>| ')
        assert not {part.lower().removesuffix(".sql") for part in parts} & {"con", "nul", "aux"}
        assert max(map(len, parts)) < 100


@pytest.mark.parametrize("name", ["orders", "DailyOrders", "events-2024_01"])
def test_an_ordinary_name_is_its_own_file_name(name):
    paths = file_paths([subject(name), subject(name, Kind.VIEW)])
    assert set(paths.values()) == {f"eu/sales/tables/{name}.sql"}
