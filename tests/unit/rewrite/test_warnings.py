import pytest

from bqsync.model.names import DatasetName
from tests.unit.rewrite.scenarios import rewrite


def codes(sql, *scenario, **overrides):
    return [warning.code for warning in rewrite(sql, *scenario, **overrides).warnings]


@pytest.mark.parametrize(
    "expression",
    [
        "CONCAT('DELETE FROM old-p.sales.', n, ' WHERE TRUE')",
        "'DELETE FROM `old-p`.`sales`.a WHERE TRUE'",
        "'DELETE FROM ' || 'old-p' || '.sales.' || n",
        "'DELETE FROM old' || '-p.sales.a'",
        "'DELETE FROM sales' || '.' || n",
        "FORMAT('DELETE FROM `%s.sales.%s` WHERE TRUE', p, n)",
        "FORMAT('DELETE FROM %ssales.a', prefix)",
        "FORMAT('DELETE FROM %s.%s', 'sales', n)",
        "REPLACE('DELETE FROM {project}.sales.a', '{project}', p)",
        "REPLACE('DELETE FROM project.sales.a', 'project', p)",
        r"'DELETE FROM\nsales.a'",
        r"r'DELETE FROM\nsales.a'",
        r"'DELETE FROM \x73ales.a'",
        "'DROP SCHEMA sales CASCADE'",
        "'DROP SCHEMA ' || SPLIT('hr,sales')[1]",
        "'DROP SCHEMA ' || SPLIT('hr, sales, ops', ', ')[1]",
        "'DELETE FROM old-p.' || dataset || '.a'",
        "CONCAT('old-p.', dataset, 'a')",
        "FORMAT('DELETE FROM `old-p.%s.a`', dataset)",
    ],
)
def test_dynamic_sql_that_could_reach_the_source(expression):
    (warning,) = rewrite(f"SET q = {expression};\nEXECUTE IMMEDIATE q").warnings
    assert (warning.code, warning.line) == ("dynamic-sql", 1)
    assert warning.dataset == DatasetName("old-p", "sales")


@pytest.mark.parametrize(
    "expression",
    [
        "'DELETE FROM old-p.presales.a'",
        "'DELETE FROM old-p.sales2.' || n",
        "CONCAT('old-p', '.presales.', n)",
        "CONCAT('old-p.', 'presales.', n)",
        "'DELETE FROM sales_eu.a'",
        "'DELETE FROM SALES.a'",
        "'DELETE FROM other-p.sales.a'",
        "'DELETE FROM `sales-prod.hr.a`'",
        "'SELECT sales FROM t'",
        "'SELECT 1' -- sales.a",
    ],
)
def test_dynamic_sql_that_names_something_else(expression):
    assert codes(f"EXECUTE IMMEDIATE {expression}") == []


@pytest.mark.parametrize("value", ["old-p.sales.a", "old-p:sales", "sales.a", "sales", "sales."])
def test_a_plain_string_only_warns(value):
    assert codes(f"SELECT '{value}', 'EXECUTE IMMEDIATE' -- EXECUTE IMMEDIATE") == ["string"]


@pytest.mark.parametrize("value", ["Total sales.", "sales@example.com", "$.sales", "old-p."])
def test_prose_does_not_warn(value):
    assert codes(f"SELECT '{value}'") == []


def test_the_line_is_that_of_the_name_within_a_long_string():
    (warning,) = rewrite('SELECT 1;\nEXECUTE IMMEDIATE """\nSELECT 1\nFROM sales.a"""').warnings
    assert str(warning).startswith("line 4: a string names old-p.sales")


def test_case_matters_unless_the_dataset_ignores_it():
    assert codes("EXECUTE IMMEDIATE 'DELETE SALES.a'", "case_insensitive") == ["dynamic-sql"]


def test_a_dataset_that_stays_put_does_not_warn():
    assert codes("SELECT 'sales.a'", mapping={"old-p.sales": "old-p.sales"}) == []


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT *\nFROM `region-us`.INFORMATION_SCHEMA.JOBS",
        "SELECT *\nFROM `old-p.region-US.INFORMATION_SCHEMA.JOBS`",
        "EXECUTE IMMEDIATE\n'SELECT * FROM `region-us`.INFORMATION_SCHEMA.JOBS'",
    ],
)
def test_a_region_qualifier_is_reported_and_kept(sql):
    result = rewrite(sql)
    assert [(w.code, w.region, w.line) for w in result.warnings] == [("region", "us", 2)]
    assert (result.sql, result.references) == (sql, ())
