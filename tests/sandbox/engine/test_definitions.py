import pytest

from bqsync.sandbox.errors import ApiError
from bqsync.sandbox.warehouse import TableId


def test_create_table_builds_the_rest_resource(bq):
    bq.run("""
        CREATE TABLE `p.d.a b` (
          `order` INT64 NOT NULL OPTIONS (description = 'key'),
          at_ TIMESTAMP,
          rs ARRAY<STRUCT<x NUMERIC(5, 2), r RANGE<DATE>>>,
          PRIMARY KEY (`order`) NOT ENFORCED)
        PARTITION BY TIMESTAMP_TRUNC(at_, HOUR) CLUSTER BY `order`
        OPTIONS (labels = [('team', 'ads')], partition_expiration_days = 0.5)""")

    resource = bq.table("a b").resource
    assert resource["schema"]["fields"] == [
        {"name": "order", "type": "INTEGER", "mode": "REQUIRED", "description": "key"},
        {"name": "at_", "type": "TIMESTAMP"},
        {
            "name": "rs",
            "type": "RECORD",
            "mode": "REPEATED",
            "fields": [
                {"name": "x", "type": "NUMERIC", "precision": "5", "scale": "2"},
                {"name": "r", "type": "RANGE", "rangeElementType": {"type": "DATE"}},
            ],
        },
    ]
    assert resource["timePartitioning"] == {
        "type": "HOUR",
        "field": "at_",
        "expirationMs": "43200000",
    }
    assert (resource["clustering"], resource["labels"]) == ({"fields": ["order"]}, {"team": "ads"})
    assert resource["tableConstraints"] == {"primaryKey": {"columns": ["order"]}}


def test_alter_keeps_rows(days):
    days.run("ALTER TABLE d.t DROP COLUMN s, ADD COLUMN j JSON; ALTER TABLE d.t RENAME TO u")

    assert days.rows("SELECT * EXCEPT (day) FROM d.u WHERE n = 1") == [(1, None)]
    assert days.table("u").has_dropped_columns
    assert days.run("DROP TABLE IF EXISTS d.t").ddl_operation == "SKIP"
    assert "partitioning" in days.refusal("ALTER TABLE d.u DROP COLUMN day")


def test_bodies_resolve_in_their_owners_project_and_keep_their_comments(bq):
    body = "-- first\nSELECT d.twice(n) AS n FROM d.above(1) -- last"
    bq.run(f"""
        CREATE SCHEMA `my-other`.d;
        CREATE TABLE my-other.d.t AS SELECT n FROM UNNEST([1, 2]) n;
        CREATE FUNCTION `my-other.d.twice`(x ANY TYPE) AS (x * 2);
        CREATE TABLE FUNCTION `my-other.d.above`(low INT64) AS SELECT n FROM d.t WHERE n > low;
        CREATE VIEW `my-other.d.v` AS {body}\n;""")

    assert bq.column("SELECT * FROM my-other.d.v") == [4]
    assert bq.column("SELECT view_definition FROM `my-other.d`.INFORMATION_SCHEMA.VIEWS") == [body]


@pytest.mark.parametrize(
    "sql",
    [
        "CREATE VIEW d.v AS SELECT * FROM d.missing",
        "CREATE VIEW d.v AS SELECT missing FROM d.t",
        "CREATE VIEW d.v AS SELECT d.missing(n) x FROM d.t",
        "CREATE VIEW d.v AS WITH unused AS (SELECT * FROM d.missing) SELECT 1 x",
        "CREATE VIEW d.v AS SELECT SOUNDEX(s) x, (SELECT 1 FROM d.missing) y FROM d.t",
        "CREATE FUNCTION d.f(x ANY TYPE) AS ((SELECT x FROM d.missing))",
        "CREATE PROCEDURE d.p() BEGIN WHILE TRUE DO DELETE d.missing WHERE TRUE; END WHILE; END",
        "CREATE PROCEDURE d.p() BEGIN IF (SELECT TRUE FROM d.missing) THEN RETURN; END IF; END",
        "CREATE PROCEDURE d.p() BEGIN CALL d.missing(); END",
    ],
)
def test_a_body_that_names_something_missing_is_refused(days, sql):
    assert "missing" in days.refusal(sql)


def test_a_view_that_the_sandbox_cannot_run_is_stored_but_not_answered(days):
    days.run("CREATE VIEW d.v AS SELECT SOUNDEX(s) x FROM d.t")

    assert "does not implement" in days.refusal("SELECT * FROM d.v")


def test_procedures_run_and_may_name_what_does_not_exist_yet(days):
    days.run("""
        CREATE PROCEDURE d.later() OPTIONS (strict_mode = FALSE) BEGIN SELECT * FROM d.missing; END;
        CREATE PROCEDURE d.above(low INT64, OUT found INT64) BEGIN
          CREATE TABLE d.u AS SELECT n FROM d.t WHERE n > low;
          IF low > 0 THEN SET found = (SELECT COUNT(*) FROM d.u); END IF;
        END""")

    assert days.column("DECLARE x INT64; CALL d.above(4, x); SELECT x") == [2]


def test_recreating_a_base_table_breaks_a_materialized_view(bq):
    bq.run(
        "CREATE TABLE d.t AS SELECT 1 n; CREATE MATERIALIZED VIEW d.m AS SELECT SUM(n) s FROM d.t"
    )
    assert bq.column("SELECT s FROM d.m") == [1]

    bq.run("CREATE OR REPLACE TABLE d.t AS SELECT 2 n")

    assert "deleted and recreated" in bq.refusal("SELECT s FROM d.m")


def test_legacy_views_are_checked_and_kept_apart(days):
    def define(query):
        reference = TableId("p", "d", "v").reference()
        days.engine.define_table({"tableReference": reference, "view": {"query": query}})

    with pytest.raises(ApiError, match="missing"):
        define("SELECT n FROM [p:d.missing]")
    define("SELECT '[p:d.text]' FROM [p:d.t] -- [p:d.comment]")

    assert "legacy SQL view" in days.refusal("SELECT * FROM d.v")


def test_a_case_insensitive_dataset_knows_a_table_by_any_spelling(bq):
    bq.run("CREATE SCHEMA e OPTIONS (is_case_insensitive = TRUE); CREATE TABLE e.Ab AS SELECT 1 n")

    assert bq.column("SELECT n FROM e.aB") == [1]
    assert bq.refusal("CREATE TABLE e.AB (n INT64)").startswith("duplicate")
    bq.run("DROP TABLE e.ab")
    assert bq.rows("SELECT * FROM e.__TABLES__") == []
