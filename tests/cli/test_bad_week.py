"""The guide to a replica runs as printed, with a wrong DELETE and an outage between its steps."""

import re
import shlex
from pathlib import Path

from bqsync.model.times import instant_text

GUIDE = Path(__file__).resolve().parents[2] / "docs/guides/replicate.md"
DAY = 86_400
ORDERS, REPLICA = "shop-us.sales.orders", "shop-dr.sales.orders"


def test_the_week(sandbox, on_sandbox, clock):
    _, setup, night, _, recover, over, back = GUIDE.read_text(encoding="utf-8").split("\n## ")
    Path("bqsync.toml").write_text(re.search(r"```toml\n(.*?)```", setup, re.DOTALL)[1])
    sandbox.create_dataset("shop-us.sales")
    sandbox.create_table(ORDERS, "id:INT64", [{"id": n} for n in range(4)])
    clock.sleep(DAY)
    before = instant_text(int(clock.now() * 1000))

    def run(section):
        printed = ""
        blocks = "".join(re.findall(r"```sh(?:ell)?\n(.*?)```", section, re.DOTALL))
        for line in re.sub(r"\\?\n    ", " ", blocks).replace("$BEFORE", before).splitlines():
            program, *arguments = shlex.split(line, comments=True)
            if program == "bq":
                sandbox.query(arguments[-1], "shop-us")
                continue
            ran = on_sandbox(*arguments)
            assert ran.code == (arguments[0] == "status"), f"{line}\n{ran.out}{ran.err}"
            printed += ran.out
        clock.sleep(DAY)
        return printed

    def ids(table):
        return sorted(int(row["id"]) for row in sandbox.rows(table))

    run(night)
    sandbox.query(f"DELETE `{ORDERS}` WHERE id < 2", "shop-us")
    run(night)
    sandbox.append_rows(ORDERS, [{"id": 4}])
    assert "2 rows" in run(recover)
    assert (ids("shop-dr.before.orders"), ids(REPLICA)) == ([0, 1, 2, 3], [0, 1, 2, 3, 4])

    sandbox.deny("bigquery.datasets.get", "shop-us.sales")
    assert "recovery point" in run(over)
    sandbox.query(f"UPDATE `{REPLICA}` SET id = 9 WHERE id = 0", "shop-dr")
    sandbox.allow_all()

    run(back)
    assert ids(ORDERS) == ids(REPLICA) == [1, 2, 3, 4, 9]
