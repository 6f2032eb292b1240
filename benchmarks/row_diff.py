"""Find a few changed rows of about 200 bytes across regions, beside data-diff."""

import argparse
import re
from pathlib import Path

from measuring import Conditions, Run, machine, markdown, measure
from sandbox_process import MEASURED, Cloud, check, sandbox

ROWS = 100_000
MOST_SCANS = 2.2
MOST_MEMORY_GROWTH = 1.15
HEADER = ("Rows", "Changed", "Tool", "Scans of each side", "Jobs", "Billed, MiB", "Peak memory, MB")


def create(cloud: Cloud, table: str, rows: int, changed: int) -> int:
    """Create an unclustered table, with its changed rows evenly spread. Return its bytes."""
    is_changed = f"MOD(id, {rows // changed}) = 7" if changed else "FALSE"
    cloud.query(
        table.partition(".")[0],
        f"""CREATE OR REPLACE TABLE `{table}` AS
        SELECT id, MOD(id, 997) + IF({is_changed}, 1, 0) AS amount,
          RPAD(CAST(id AS STRING), 182, 'x') AS note
        FROM (
          SELECT high * 1000 + low AS id
          FROM UNNEST(GENERATE_ARRAY(0, {rows // 1000 - 1})) AS high,
            UNNEST(GENERATE_ARRAY(0, 999)) AS low
        )""",
    )
    return int(cloud.table(table)["numBytes"])


def found(run: Run) -> int | None:
    match = re.search(r'"changed": (\d+)', run.log)
    return int(match[1]) if match else None


def main(data_diff: Path | None, rows: int) -> None:
    tables = "bench-us.sales.orders", "bench-eu.sales.orders"
    tools = {"bqsync": [MEASURED, "diff", *tables, "--key=id", "--json"]}
    if data_diff:
        script = Path(__file__).with_name("data_diff_tool.py")
        tools["data-diff"] = [data_diff, script, *tables, "--key=id", "--columns=amount,note"]
    lines, scans, peaks = [], [], {}
    with sandbox() as url:
        cloud = Cloud(url)
        cloud.create_dataset("bench-us.sales", "US")
        cloud.create_dataset("bench-eu.sales", "EU")
        for size, changed in ((rows, 1), (rows, 100), (10 * rows, 100)):
            stored = create(cloud, tables[0], size, 0) + create(cloud, tables[1], size, changed)
            for tool in tools if size == rows else ["bqsync"]:
                run = measure(cloud, tools[tool], Conditions())
                if found(run) != changed:
                    print(run.log[-2000:])
                check(found(run) == changed, f"{tool} finds {changed} of {size:,} rows")
                times = run.usage["table_bytes_scanned"] / stored
                billed, peak = run.usage["bytes_billed"] / 2**20, run.peak_bytes / 1e6
                figures = f"{times:.2f}", str(run.jobs), f"{billed:,.0f}", f"{peak:.0f}"
                lines.append((f"{size:,}", str(changed), tool, *figures))
                if tool == "bqsync":
                    scans.append(times)
                    peaks[size] = peak
    print(f"\n{markdown(HEADER, lines)}\n\n{machine()}\n")
    check(max(scans) <= MOST_SCANS, f"bqsync scans each side at most {MOST_SCANS} times")
    check(
        peaks[10 * rows] <= MOST_MEMORY_GROWTH * peaks[rows],
        "its memory does not grow with ten times the rows",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-diff", type=Path, help="an interpreter that has data-diff")
    parser.add_argument("--size", type=float, default=1, help="0.1 takes a tenth of the rows")
    given = parser.parse_args()
    main(given.data_diff, max(round(ROWS * given.size), 1000))
