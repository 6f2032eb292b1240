"""Tables with fine-grained DML, whose metadata goes on counting deleted rows."""

import pytest

from bqsync.sandbox.engine.metadata import _BY_TABLE, _columns
from tests.support.site import outcome
from tests.support.tables import BY_DAY, DAYS, daily_rows

ENABLE = "ALTER TABLE `{}.t` SET OPTIONS (enable_fine_grained_mutations = TRUE)"


@pytest.mark.parametrize("layout", [{}, {"timePartitioning": BY_DAY}], ids=["whole", "by day"])
def test_a_source_with_deleted_rows_is_counted_by_a_query(site, sandbox, layout):
    site.table("{src}.t", DAYS, [*daily_rows(8), {"id": 9, "day": "2024-01-01"}], **layout)
    site.sql(ENABLE.format("{src}"))
    for deleted in (2, 9, 3):
        site.sql(f"DELETE `{{src}}.t` WHERE id = {deleted}")

        assert site.sync().warnings == ()

        copied, live = (sandbox.rows(f"{dataset}.t") for dataset in (site.dst, site.src))
        assert sorted(row["id"] for row in copied) == sorted(row["id"] for row in live)
        site.assert_converged()
    assert site.verify().verdict == "equal"


def test_a_destination_is_changed_only_by_dml(site, sandbox):
    site.table("{src}.t", DAYS, daily_rows(8), timePartitioning=BY_DAY)
    site.sync()
    site.sql(ENABLE.format("{dst}"))
    site.sql("DELETE `{src}.t` WHERE id = 2; UPDATE `{src}.t` SET id = 0 WHERE id = 3")
    site.load("{src}.t", [{"id": 9, "day": "2024-01-09"}])

    assert "MERGE" in outcome(site.sync(), "t").route

    assert sorted(row["id"] for row in sandbox.rows(f"{site.dst}.t")) == [0, 1, 4, 5, 6, 7, 8, 9]
    site.assert_converged()
    assert site.verify().verdict == "equal"


def test_a_caller_who_cannot_ask_which_tables_have_it_still_syncs(near, sandbox, monkeypatch):
    monkeypatch.setitem(_BY_TABLE, "TABLES", (_columns("a b table_name"), lambda _: ()))
    near.table("{src}.t", DAYS, daily_rows())

    (warning,) = near.sync().warnings[-1:]

    assert "fine-grained DML" in warning
    near.assert_same_rows()
