"""`verify` finds which rows differ, in copies that any tool might have made."""

import random
from dataclasses import replace

import pytest

import bqsync
from bqsync.model.proof import Verdict
from bqsync.sql.templates import identifier
from tests.scenarios.verify.copies import (
    BY_DAY,
    DESTINATION,
    ROWS,
    SCHEMA,
    SOURCE,
    by_partition,
    edit,
)
from tests.support.edge_values import EDGES, field, record


def test_an_equal_copy_comes_with_evidence_that_can_be_repeated(
    sandbox, create_on_both_sides, verify
):
    create_on_both_sides(**BY_DAY, requirePartitionFilter=True)
    proof = verify()
    [table] = proof.objects
    assert (proof.verdict, proof.depth, table.reasons) == (Verdict.EQUAL, "all", ())
    counts = {p.id: p.source.rows for p in table.partitions}
    assert counts == {"20240101": 1, "20240102": 2, "__NULL__": 1, "__UNPARTITIONED__": 1}
    jobs = {job["jobReference"]["jobId"]: job["jobReference"] for job in sandbox.jobs()}
    assert [query.location for query in table.queries] == ["US", "EU"]
    for query in table.queries:
        assert jobs[query.job_id]["projectId"] == query.project
        sums = {row["partition_id"]: (row["hash_sum"],) for row in sandbox.query(query.sql)}
        assert sums == {p.id: p.destination.sums for p in table.partitions}
    assert proof.cost.bytes_billed > 0


def test_a_changed_leaf_in_an_array_is_named_but_not_shown(sandbox, verify):
    schema = [*SCHEMA, record("lines", field("sku"), field("price", "INT64"), mode="REPEATED")]
    for dataset, sku in ((SOURCE, "secret-1"), (DESTINATION, "secret-2")):
        rows = [ROWS[0], ROWS[1] | {"lines": [{"sku": "a"}, {"sku": sku, "price": 2}]}]
        sandbox.create_table(f"{dataset}.t", schema, rows, **BY_DAY)
    proof = verify()
    [table] = proof.objects
    assert proof.verdict is Verdict.DIFFERENT
    assert {p.id: p.columns for p in table.partitions} == {
        "20240101": (),
        "20240102": ("lines.sku",),
    }
    assert "lines.sku" in table.reasons[0]
    assert "secret" not in repr(proof)


def test_values_swapped_between_rows_differ_though_no_column_does(
    sandbox, create_on_both_sides, verify
):
    create_on_both_sides()
    edit(sandbox, DESTINATION, "id = 3 - id", "id IN (1, 2)")
    [table] = verify().objects
    assert (table.verdict, table.partitions[0].columns) == (Verdict.DIFFERENT, ())


def test_partitions_on_one_side_only_and_extra_rows_differ(sandbox, create_on_both_sides, verify):
    create_on_both_sides(**BY_DAY)
    sandbox.append_rows(f"{SOURCE}.t", [{"day": "2024-01-03"}])
    sandbox.append_rows(f"{DESTINATION}.t", [{"day": "2024-01-04"}, ROWS[0]])
    [table] = verify().objects
    differing = {name for name, verdict in by_partition(table).items() if verdict != "equal"}
    assert differing == {"20240101", "20240103", "20240104"}


def test_a_window_bounds_what_is_compared(sandbox, create_on_both_sides, verify):
    create_on_both_sides(**BY_DAY)
    edit(sandbox, DESTINATION, "note = 'x'", "id = 1")
    proof = verify(latest_date="2024-01-02", days_before_latest_day=0)
    assert by_partition(proof.objects[0]) == {"20240102": Verdict.EQUAL}
    assert "2024-01-02" in proof.window
    assert verify(latest_date="2024-01-02", days_before_latest_day=1).verdict is Verdict.DIFFERENT


def test_a_shallow_check_sees_less_and_says_how_deep_it_went(sandbox, create_on_both_sides, verify):
    create_on_both_sides()
    edit(sandbox, DESTINATION, "note = 'x'", "id = 1")
    counted = verify(check_depth=-2)
    assert (counted.verdict, counted.depth) == (Verdict.EQUAL, "-2")
    assert verify(check_depth=-1, time_columns="day").verdict is Verdict.EQUAL
    # With no time columns, depth -1 hashes everything.
    assert verify(check_depth=-1).verdict is Verdict.DIFFERENT


def test_the_ledger_is_not_trusted(sandbox, verify):
    sandbox.create_dataset("new-p.near")
    sandbox.create_table(f"{SOURCE}.t", [*SCHEMA, field("updated_at", "INT64")], ROWS)
    spec = bqsync.Spec(pairs=[f"{SOURCE}=new-p.near"], endpoint=sandbox.url)
    bqsync.sync(spec)
    assert bqsync.verify(spec).verdict is Verdict.EQUAL
    edit(sandbox, SOURCE, "note = 'x'", "id = 1")
    # This run hashes only `updated_at`, so it records a stale copy.
    bqsync.sync(replace(spec, check_depth=-1))
    assert bqsync.verify(spec).objects[0].partitions[0].columns == ("note",)


def random_column(dice, name, depth=0):
    """Return a field, its SQL type, and a function that makes the pieces of a random value."""
    repeated = dice.random() < 0.3
    mode = "REPEATED" if repeated else "NULLABLE"
    if depth < 2 and dice.random() < 0.35:
        names = dice.sample(["a", "B c", "order"], dice.randint(1, 2))
        fields, kinds, makers = zip(
            *(random_column(dice, n, depth + 1) for n in names), strict=True
        )
        members = ", ".join(f"{identifier(n)} {k}" for n, k in zip(names, kinds, strict=True))
        column, kind = record(name, *fields, mode=mode), f"STRUCT<{members}>"

        def one(path):
            return [f"{kind}(", *commas(make((*path, name)) for make in makers), ")"]
    else:
        edges = dice.choice(EDGES)
        column, kind = edges.field(name, mode), edges.sql_type
        choices = edges.values if repeated else (*edges.values, edges.null)

        def one(path):
            return [(".".join((*path, name)), dice.choice(choices), choices)]

    def many(path):
        return [f"ARRAY<{kind}>[", *commas(one(path) for _ in range(dice.randint(1, 2))), "]"]

    return (column, f"ARRAY<{kind}>", many) if repeated else (column, kind, one)


def commas(items):
    return [piece for item in items for piece in (", ", *item)][1:]


@pytest.mark.parametrize("seed", range(2))
def test_every_single_value_change_is_caught_and_its_column_named(sandbox, verify, seed):
    dice, expected = random.Random(seed), {}
    for number in range(12):
        fields, _, makers = zip(*(random_column(dice, name) for name in "xyz"), strict=True)
        # The SQL of the rows, in pieces: text, or a leaf as its path, value and alternatives.
        pieces = commas(["(", *commas(make(()) for make in makers), ")"] for _ in range(3))
        changed = list(pieces)
        expected[f"t{number}"] = (Verdict.EQUAL, ())
        if number:
            at = dice.choice([n for n, piece in enumerate(pieces) if isinstance(piece, tuple)])
            path, value, choices = pieces[at]
            changed[at] = dice.choice([other for other in choices if other != value])
            expected[f"t{number}"] = (Verdict.DIFFERENT, (path,))
        for dataset, rows in ((SOURCE, pieces), (DESTINATION, changed)):
            sandbox.create_table(f"{dataset}.t{number}", list(fields))
            values = "".join(piece[1] if isinstance(piece, tuple) else piece for piece in rows)
            sandbox.query(f"INSERT INTO `{dataset}.t{number}` VALUES {values}")
    found = {o.source.name: (o.verdict, o.partitions[0].columns) for o in verify().objects}
    assert found == expected
