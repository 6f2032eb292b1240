"""`diff` gives back exactly the rows that were planted, and its repair command works."""

import csv
import json
import os
import random
import shlex
from collections import Counter

import pytest

import bqsync
from bqsync.cli.app import run
from bqsync.diffing import bisection
from bqsync.model.diff import HIDDEN, Counts
from tests.support.edge_values import EDGES, field, nested_table, record
from tests.support.identities import Account

SWEEP = bool(os.environ.get("ALL_FAULTS"))
TAG = "projects/old-p/locations/us/taxonomies/1/policyTags/2"
DAILY = {"timePartitioning": {"type": "DAY", "field": "day"}}


def diff(site, as_of=None, max_bytes_billed=None, **options):
    spec = site.spec(
        pairs=[f"{site.src}.a", f"{site.dst}.b"], as_of=as_of, max_bytes_billed=max_bytes_billed
    )
    return bqsync.diff(spec, **options)


def table_diff(site, **options):
    (table,) = diff(site, **options).tables
    assert table.problem is None
    return table


def both(site, schema, source, destination, **resource):
    site.table("{src}.a", schema, source, **resource)
    site.table("{dst}.b", schema, destination, **resource)


def command(site, capsys, *words):
    code = run([*map(site.name, words), f"--endpoint={site.sandbox.url}"])
    return code, capsys.readouterr().out


def days(count=3):
    return [{"id": n, "day": f"2024-01-0{n % 3 + 1}", "amount": n} for n in range(count)]


def check_planted(site, edges, seed):
    """Plant each kind of difference in a table that holds one type at every depth."""
    generator = random.Random(seed)
    fields, rows = nested_table(edges)
    bodies = [row.partition(", ")[2] for row in rows]
    source = [(n, generator.choice(bodies)) for n in range(12)]
    deleted, doubled, *updated = generator.sample(range(12), generator.randint(3, 6))
    destination = [
        (n, generator.choice([b for b in bodies if b != body]) if n in updated else body)
        for n, body in source
        if n != deleted
    ]
    destination += [source[doubled]] * 2 + [(99, bodies[0])]
    ranges = {"field": "id", "range": {"start": "0", "end": "10", "interval": "2"}}
    layout = {"rangePartitioning": ranges, "requirePartitionFilter": True} if seed % 2 else {}
    for name, held in (("{src}.a", source), ("{dst}.b", destination)):
        site.table(name, fields, **layout)
        site.sql(f"INSERT INTO `{name}` VALUES {', '.join(f'({n}, {b})' for n, b in held)}")
    site.sandbox.reset_usage()

    def found(table):
        return Counter({(r.change, (r.source or r.destination)["id"]): r.count for r in table.rows})

    single = {("only_source", deleted): 1, ("only_destination", doubled): 2}
    single[("only_destination", 99)] = 1
    keyed, keyless = table_diff(site, key=["id"]), table_diff(site)
    assert found(keyed) == single | {("changed", n): 1 for n in updated}
    assert (keyed.counts, keyed.duplicate_keys) == (Counts(1, 3, len(updated)), (0, 1))
    assert all(row.columns and "id" not in row.columns for row in keyed.rows[: len(updated)])
    sides = ("only_source", "only_destination")
    assert found(keyless) == single | {(side, n): 1 for n in updated for side in sides}
    assert keyless.counts == Counts(1 + len(updated), 3 + len(updated))
    assert keyed.compared == keyless.compared == (12, 14)
    assert site.sandbox.writes == []


@pytest.mark.parametrize("seed", range(len(EDGES) * 2) if SWEEP else [1])
def test_planted_differences_come_back_exactly(site, seed):
    check_planted(site, EDGES[(seed // 2 + 10) % len(EDGES)], seed)


def test_values_of_every_type_are_listed(site):
    fields = [edges.field(f"v{n}") for n, edges in enumerate(EDGES)]
    both(site, fields, [], [])
    site.sql(f"INSERT INTO `{{src}}.a` VALUES ({', '.join(edges.values[-1] for edges in EDGES)})")
    (row,) = table_diff(site).rows
    assert [row.source[f"v{n}"] for n in (0, 1, 3, 5, 10)] == [
        -(2**63),
        1.7976931348623157e308,
        "é世界🙂",
        "-99999999999999999999999999999.999999999",
        "9999-12-31T23:59:59.999999Z",
    ]
    assert None not in row.source.values()


def test_ignore_where_tolerance_and_one_sided_columns(site):
    place = record("place", field("city"), field("seen"), field("x", "FLOAT"))
    schema = [field("id", "INT64"), place]

    def rows(seen, *xs):
        return [{"id": n, "place": {"city": "a", "seen": seen, "x": x}} for n, x in enumerate(xs)]

    key = {"tableConstraints": {"primaryKey": {"columns": ["id"]}}}
    site.table("{src}.a", [*schema, field("old")], rows("then", 1.0, 1.0, 1.0), **key)
    site.table("{dst}.b", schema[::-1], rows("now", 1.1, 1.2, 9.0))
    table = table_diff(site, ignore=["Place.seen"], where="id < 2 -- few", tolerance=0.1)
    assert (table.counts, table.changed_columns) == (Counts(changed=1), {"place.x": 1})
    assert table.rows[0].destination == {"id": 1, "place.city": "a", "place.x": 1.2}
    assert table.differences == ("column old is only in the source",)


def test_bad_options_are_usage_errors(near):
    both(near, "id:INT64", [], [])
    for options in (
        {"tolerance": 1},
        {"key": "nope"},
        {"ignore": "nope"},
        {"key": "id", "ignore": "id"},
        {"where": "TRUE) OR (TRUE"},
        {"limit": -1},
    ):
        with pytest.raises(bqsync.UsageError):
            diff(near, **options)


def test_a_view_is_compared_with_a_table_in_its_own_dataset(near, capsys):
    near.table("{src}.a", "id:INT64", [{"id": 1}, {"id": 2}])
    near.sql("CREATE VIEW `{src}.v` AS SELECT id FROM `{src}.a` WHERE id > 1")
    code, text = command(near, capsys, "diff", "{src}.a", "{src}.v", "--json")
    assert (code, json.loads(text)["counts"]["only_source"]) == (3, 1)
    assert command(near, capsys, "diff", "{src}.a", "{src}.v", "--where=id = 2")[0] == 0
    assert command(near, capsys, "diff", "{src}.a", "{src}.v", "--where=nope")[0] == 1
    near.sandbox.reset_usage()
    assert "UNION ALL" in command(near, capsys, "diff", "{src}.a", "{src}.v", "--sql-only")[1]
    assert near.sandbox.usage.table_bytes_scanned == 0


def test_protected_values_are_hidden_unless_asked_for(site):
    plain = [field("id", "INT64"), field("email")]
    tagged = [plain[0], field("email", policyTags={"names": [TAG]})]
    site.table("{src}.a", tagged, [{"id": 1, "email": "secret-a"}])
    site.table("{dst}.b", plain, [{"id": 1, "email": "secret-b"}])
    site.sql("CREATE VIEW `{src}.v` AS SELECT id, email AS other FROM `{src}.a`")
    site.sql("CREATE VIEW `{dst}.v` AS SELECT id, email AS other FROM `{dst}.b`")
    (row,) = table_diff(site, key="id").rows
    assert (row.columns, row.source["email"]) == (("email",), HIDDEN)
    assert "secret" not in repr(row)
    views = bqsync.diff(site.spec(pairs=[f"{site.src}.v", f"{site.dst}.v"]))
    assert views.counts.total == 2
    assert "secret" not in repr(views)
    assert "secret-b" in repr(table_diff(site, show_protected=True))


def test_a_view_whose_tables_are_not_named_shows_no_value(near):
    near.sql("CREATE VIEW `{src}.a` AS SELECT 'secret-a' AS email")
    near.sql("CREATE VIEW `{dst}.b` AS SELECT 'secret-b' AS email")
    found = table_diff(near)
    assert found.counts.total == 2 and "secret" not in repr(found)


def test_pairs_are_read_through_their_rules(near, monkeypatch):
    monkeypatch.setenv("BQSYNC_MASK_SALT", "a salt that is long enough to be one")
    near.table("{src}.t", "id:INT64,email:STRING", [{"id": n, "email": "secret"} for n in (1, 2)])
    rules = [{"tables": "^t$", "where": "id > 1", "mask": {"email": "hash"}, "keep": ["id"]}]
    near.sync(rules=rules)
    assert bqsync.diff(near.spec(rules=rules), where="id > 0").verdict == "equal"
    assert "secret" not in repr(bqsync.diff(near.spec()))
    near.sql("UPDATE `{dst}.t` SET email = 'secret' WHERE TRUE")
    found = bqsync.diff(near.spec(rules=rules), key="id")
    assert found.counts == Counts(changed=1)
    assert "secret" not in repr(found)


def test_a_row_policy_that_hides_rows_is_not_a_pass(near):
    both(near, "id:INT64", [{"id": 1}, {"id": 2}], [{"id": 1}])
    near.sql(
        "CREATE ROW ACCESS POLICY p ON `{src}.a` GRANT TO ('allAuthenticatedUsers') "
        "FILTER USING (id = 1)"
    )
    assert "row policy" in diff(near).tables[0].problem


def test_two_readers_that_see_one_side_each_compare_a_window(near):
    near.table("{src}.t", "id:INT64,day:DATE,amount:INT64", days(), **DAILY)
    near.table("{dst}.t", "id:INT64,day:DATE,amount:INT64", days(1), **DAILY)
    source, destination = (
        Account(near.sandbox, name)
        .grant("bigquery.jobUser", dataset.partition(".")[0])
        .grant("bigquery.dataViewer", dataset)
        .credentials
        for name, dataset in (("one", near.src), ("other", near.dst))
    )
    readers = bqsync.SideCredentials(source=source, destination=destination)
    (table,) = bqsync.diff(near.spec(latest_date="2024-01-02"), readers).tables
    assert (table.problem, [row.source["id"] for row in table.rows]) == (None, [1])


def test_as_of_and_the_cap_hold(far):
    both(far, "id:INT64", [{"id": 1}], [{"id": 1}])
    then = diff(far).as_of
    far.sql("INSERT INTO `{dst}.b` VALUES (2)")
    assert (diff(far).verdict, diff(far, as_of=then).verdict) == ("different", "equal")
    far.sandbox.reset_usage()
    assert "--max-bytes-billed" in diff(far, max_bytes_billed=45 * 2**20).tables[0].problem
    assert far.sandbox.usage.bytes_billed <= 45 * 2**20
    assert far.sandbox._cloud.sessions == {}


@pytest.mark.parametrize("key", [(), ("id",)])
def test_many_differences_give_lower_bounds_and_a_sample(far, monkeypatch, key):
    monkeypatch.setattr(bisection, "MOST_HASHES", 200)
    monkeypatch.setattr(bisection, "_ROUND_SIZE", 8)
    monkeypatch.setattr(bisection, "_FIRST_BITS", 4)
    for name, value in (("{src}.a", 1), ("{dst}.b", 2)):
        far.sql(
            f"CREATE TABLE `{name}` AS SELECT id, {value} AS v "
            "FROM UNNEST(GENERATE_ARRAY(1, 900)) AS id"
        )
    table = table_diff(far, key=key, limit=5)
    assert (table.counts.exact, len(table.rows)) == (False, 5)
    if key:
        assert 0 < table.counts.changed == table.counts.total < 900
    else:
        assert 0 < max(table.counts.only_source, table.counts.only_destination) <= 900


def test_values_stay_text_in_every_output(near, capsys, tmp_path):
    text = "=1|<b>`x`\x1b[31m"
    both(near, "id:INT64,note:STRING", [{"id": 1, "note": text}], [{"id": 1, "note": ""}])
    words = "diff", "{src}.a", "{dst}.b", "--key=id"
    rows, lines, page = (tmp_path / name for name in ("r.csv", "r.jsonl", "p.html"))
    shown = command(near, capsys, *words, f"--out={rows}", f"--report={page}")[1]
    assert r"[=1|<b>`x`\x1b[31m]" in shown
    assert "=1|&lt;b&gt;" in page.read_text()
    assert [row["note"] for row in csv.DictReader(rows.read_text().splitlines())] == [
        f"'{text}",
        "",
    ]
    comment = command(near, capsys, *words, f"--out={lines}", "--format=markdown")[1]
    assert r"**`` =1\|<b>`x`\x1b[31m ``**" in comment
    assert json.loads(lines.read_text())["source"] == {"id": 1, "note": text}


def test_a_dbt_unique_test_gives_the_key(near, capsys, tmp_path):
    both(near, "id:INT64,v:INT64", [{"id": 1, "v": 1}], [{"id": 1, "v": 2}])
    model = {"resource_type": "model", "name": "a", "fqn": ["p", "a"], "alias": "a"}
    test = {"resource_type": "test", "name": "u", "fqn": ["p", "u"], "column_name": "id"}
    nodes = {
        "model.p.a": model | {"database": "old-p", "schema": "sales"},
        "test.p.u": test | {"test_metadata": {"name": "unique"}, "attached_node": "model.p.a"},
    }
    (manifest := tmp_path / "m.json").write_text(json.dumps({"nodes": nodes, "sources": {}}))
    words = "diff", "{src}.a", "{dst}.b", f"--dbt-manifest={manifest}", "--json"
    assert json.loads(command(near, capsys, *words)[1])["counts"]["changed"] == 1


@pytest.mark.parametrize(
    ("words", "statement", "overwrites"),
    [
        (["diff", "--key", "id"], "UPDATE `{dst}.t` SET amount = 9 WHERE id = 1", True),
        (["verify"], "UPDATE `{src}.t` SET amount = 9 WHERE id = 1", False),
    ],
)
def test_the_printed_command_repairs_one_partition(near, capsys, words, statement, overwrites):
    near.table("{src}.t", "id:INT64,day:DATE,amount:INT64", days(), **DAILY)
    near.sync()
    near.sql(statement)
    before = near.partitions("{dst}.t")
    code, text = command(near, capsys, *words, "{src}={dst}")
    (line,) = (line for line in text.splitlines() if line.startswith("    bqsync sync"))
    assert (code, "--allow-overwrite" in line) == (3, overwrites)
    if overwrites:
        assert not near.try_sync(repair=True).ok
    assert run(shlex.split(line)[1:]) == 0
    assert {n for n, p in near.partitions("{dst}.t").items() if p != before[n]} == {"20240102"}
    near.assert_same_rows()
    near.assert_converged()


def test_repair_finds_what_a_shallow_check_recorded_as_equal(far):
    far.table("{src}.t", "id:INT64,day:DATE,amount:INT64", days(), **DAILY)
    far.table("{src}.new", "id:INT64", [{"id": 1}])
    assert bqsync.diff(far.spec()).counts == Counts(only_source=4)
    far.sync()
    far.sql("UPDATE `{src}.t` SET amount = IF(id = 1, 9, amount) WHERE TRUE")
    far.sync(check_depth=-2)
    before = far.partitions("{dst}.t")
    assert bqsync.diff(far.spec()).counts == Counts(1, 1)
    far.sync(check_depth=-2, repair=True)
    assert {n for n, p in far.partitions("{dst}.t").items() if p != before[n]} == {"20240102"}
    far.assert_same_rows()
