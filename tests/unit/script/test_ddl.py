"""Each YAML file in tests/fixtures/sql/ddl is a resource, and the SQL file beside it is its DDL."""

from pathlib import Path

import pytest
import yaml

from bqsync.kinds.routine import PutRoutine
from bqsync.model import actions
from bqsync.model.objects import Grant, Kind, RowPolicy
from bqsync.script.render import render_script
from bqsync.sql import templates
from tests.support.analyser import start_analyser
from tests.unit.report import samples

FIXTURES = Path(__file__).parents[2] / "fixtures" / "sql" / "ddl"
CASES = sorted(path.stem for path in FIXTURES.glob("*.yaml"))
NAME = samples.DESTINATION.child("it")


def actions_of(case):
    before = case.pop("before", None)
    [(what, given)] = case.items()
    if what == "drop":
        return [drop(kind) for kind in given]
    if what == "schema":
        return [actions.CreateDataset(samples.DESTINATION, given)]
    if what == "routine":
        return [PutRoutine(NAME, given, exists=False)]
    if what == "policy":
        return [actions.PutRowPolicy(NAME, RowPolicy(**given))]
    if what == "grants":
        grants = {key: tuple(Grant(*each) for each in found) for key, found in given.items()}
        return [actions.ChangeGrants(NAME, Kind.VIEW, **grants)]
    if what == "foreign keys":
        return [actions.SetForeignKeys(NAME, tuple(given))]
    if before is None:
        return [actions.CreateTable(NAME, Kind(what), given)]
    changes = {key: given.get(key) for key in before | given if before.get(key) != given.get(key)}
    return [actions.UpdateTable(NAME, Kind(what), given, changes, before)]


def drop(kind):
    if kind == "row policy":
        return actions.DropRowPolicy(NAME, "own_region")
    if kind.isupper():
        return actions.Drop(actions.Piece(NAME), Kind.ROUTINE, routine_type=kind)
    return actions.Drop(actions.Piece(NAME), Kind(kind))


def sql_of(*given):
    steps = [samples.step("it", action) for action in given]
    [text] = render_script(samples.plan(steps=steps)).files.values()
    return text.replace("-- table eu.sales.it: a reason\n", "")


def rendered(name):
    case = yaml.safe_load((FIXTURES / f"{name}.yaml").read_text(encoding="utf-8"))
    return sql_of(*actions_of(case))


@pytest.mark.parametrize("name", CASES)
def test_ddl_is_as_recorded(name):
    assert rendered(name) == (FIXTURES / f"{name}.sql").read_text(encoding="utf-8")


@pytest.mark.xdist_group("zetasql")
@pytest.mark.parametrize("name", CASES)
def test_ddl_parses_in_zetasql(name):
    start_analyser().parse(rendered(name))


def test_the_fixtures_use_every_template(monkeypatch):
    used = set()
    environment = templates._environment()
    load = environment.get_template
    monkeypatch.setattr(environment, "get_template", lambda n, *a: used.add(n) or load(n, *a))
    for name in CASES:
        rendered(name)
    assert used - {"script/wait.sql"} == set(
        environment.list_templates(filter_func=lambda n: n.startswith("ddl/"))
    )


@pytest.mark.parametrize(
    ("unit", "column_type", "expression"),
    [
        ("DAY", None, "DATE(_PARTITIONTIME)"),
        ("HOUR", None, "TIMESTAMP_TRUNC(_PARTITIONTIME, HOUR)"),
        ("DAY", "DATE", "`at`"),
        ("YEAR", "DATE", "DATE_TRUNC(`at`, YEAR)"),
        ("DAY", "DATETIME", "DATE(`at`)"),
        ("HOUR", "DATETIME", "DATETIME_TRUNC(`at`, HOUR)"),
        ("MONTH", "TIMESTAMP", "TIMESTAMP_TRUNC(`at`, MONTH)"),
    ],
)
def test_time_partitioning(unit, column_type, expression):
    resource = {
        "schema": {"fields": [{"name": "at", "type": column_type or "STRING"}]},
        "timePartitioning": {"type": unit} | ({"field": "at"} if column_type else {}),
    }
    assert f"PARTITION BY {expression};" in sql_of(actions.CreateTable(NAME, Kind.TABLE, resource))


def table_with(**field):
    schema = {"fields": [{"name": "c", "type": "STRING"} | field]}
    return actions.CreateTable(NAME, Kind.TABLE, {"schema": schema})


def view_of(query):
    return actions.CreateTable(NAME, Kind.VIEW, {"view": {"query": query, "useLegacySql": False}})


def routine_of(kind, body):
    return PutRoutine(NAME, {"routineType": kind, "definitionBody": body}, exists=False)


@pytest.mark.parametrize(
    "action",
    [
        table_with(type="INT64); DROP TABLE t; --"),
        table_with(defaultValueExpression="''); DROP TABLE t; --"),
        view_of("SELECT 1; DROP TABLE d.t"),
        view_of("SELECT 1 /* never closed"),
        routine_of("SCALAR_FUNCTION", "1) OPTIONS (x = 1"),
        routine_of("PROCEDURE", "SELECT 1; END; DROP TABLE d.t; BEGIN SELECT 1"),
        actions.PutRowPolicy(NAME, RowPolicy("p", "TRUE); DROP TABLE d.t; SELECT (1", ())),
    ],
)
def test_a_definition_that_would_leave_its_statement_is_not_printed(action):
    [line] = sql_of(action).splitlines()
    assert line.startswith("-- [no SQL] ")
