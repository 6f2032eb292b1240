"""The rewrite fixtures. Each folder is one mapping, with an `input` and a `golden` tree."""

from pathlib import Path

from bqsync.sql.rewrite import rewrite_sql

FIXTURES = Path(__file__).parents[2] / "fixtures" / "sql" / "rewrite"

NEW_PROJECT = {"mapping": {"old-p.sales": "new-p.sales_eu"}, "destination_project": "new-p"}
SCENARIOS = {
    "new_project": NEW_PROJECT,
    "legacy": NEW_PROJECT | {"legacy": True},
    "same_project": {
        "mapping": {
            "old-p.sales": "old-p.sales_eu",
            "old-p.sales_eu": "old-p.sales",
            "old-p.hr": "old-p.2024_hr",
            "old-p.ops": "old-p.order",
            "old-p.stats": "old-p.ml",
            "old-p.geo": "maps-1.geo",
        }
    },
    "qualify": {"mapping": {"old-p.sales": "old-p.sales_eu"}, "qualify": True},
    "domain_scoped": {
        "mapping": {"example.com:old.sales": "example.org:new.sales"},
        "source_project": "example.com:old",
        "destination_project": "example.org:new",
    },
    "case_insensitive": {
        "mapping": {"old-p.sales": "old-p.sales_eu", "old-p.hr": "old-p.hr_eu"},
        "case_insensitive": ["old-p.sales"],
    },
}
INPUTS = sorted(FIXTURES.glob("*/input/*.sql"))


def read(path):
    return path.read_bytes().decode()


def rewrite(sql, scenario="new_project", **overrides):
    defaults = {"source_project": "old-p", "destination_project": "old-p"}
    return rewrite_sql(sql, **defaults | SCENARIOS[scenario] | overrides)
