"""Follow the staging guide as it is printed, and check what it promises."""

import os
import re
import secrets
import shlex
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import requests
from google.cloud import bigquery
from sandbox_process import COMMAND, check

MONTH = 2
GUIDE = Path(__file__).resolve().parents[1] / "docs/guides/stage.md"
SOURCE, STAGING = "nyc-us.flights", "nyc-staging.flights"


def blocks(language: str) -> list[str]:
    text = GUIDE.read_text(encoding="utf-8").partition("## A rolling week")[2]
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


def follow(client: bigquery.Client, url: str) -> None:
    (config,), (first, next_night) = blocks("toml"), blocks("sh")
    settings = {"BQSYNC_MASK_SALT": secrets.token_hex(), "BQSYNC_ENDPOINT": url}
    with TemporaryDirectory() as folder:
        Path(folder, "bqsync.toml").write_text(config, encoding="utf-8")

        def run(commands: str) -> list[dict]:
            """Return the API calls that the commands made."""
            requests.post(f"{url}/sandbox/v1/usage:reset", timeout=30).raise_for_status()
            for line in commands.splitlines():
                command = [COMMAND, *shlex.split(line)[1:], "--log-level=ERROR"]
                options = {"cwd": folder, "env": os.environ | settings}
                subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **options)
            return requests.get(f"{url}/sandbox/v1/calls", timeout=30).json()["calls"]

        print("The staging guide")
        run(first)
        check_days(client, last=14)
        check_rules(client)
        clones = [t for t in ("weather", "airports", "airlines") if is_clone(client, t)]
        check(len(clones) == 3, f"{', '.join(clones)} are clones")
        calls = run("bqsync sync")
        wrote = any(call["mutates"] for call in calls)
        check(not wrote, f"none of a second refresh's {len(calls)} API calls wrote")
        run(next_night)
        check_days(client, last=15)


def column(client: bigquery.Client, sql: str) -> list:
    return [row[0] for row in client.query_and_wait(sql)]


def is_clone(client: bigquery.Client, table: str) -> bool:
    return client.get_table(f"{STAGING}.{table}").clone_definition is not None


def check_days(client: bigquery.Client, last: int) -> None:
    days = sorted(column(client, f"SELECT DISTINCT day FROM `{STAGING}.flights`"))
    check(days == [*range(last - 6, last + 1)], f"staging holds February {days[0]} to {days[-1]}")


def check_rules(client: bigquery.Client) -> None:
    week = column(client, f"SELECT tailnum FROM `{SOURCE}.flights` WHERE day BETWEEN 8 AND 14")
    kept = column(client, f"SELECT tailnum FROM `{STAGING}.flights`")
    check(0.2 < len(kept) / len(week) < 0.3, f"{len(kept):,} of that week's {len(week):,} flights")
    real, shown = (
        {
            tail
            for table in ("flights", "planes")
            for tail in column(client, f"SELECT DISTINCT tailnum FROM `{dataset}.{table}`")
        }
        for dataset in (SOURCE, STAGING)
    )
    check(real.isdisjoint(shown), f"none of its {len(shown):,} tail numbers is real")

    (join,) = blocks("sql")
    joined = sum(row["flights"] for row in client.query_and_wait(join))
    # The same flights must meet the same aircraft as in production.
    flight = "day, carrier, flight, origin, sched_dep_time"
    pairs = f"""SELECT TO_JSON_STRING(STRUCT({flight}, manufacturer, model, p.year, seats))
        FROM `{{0}}.flights` JOIN `{{0}}.planes` AS p USING (tailnum)"""
    expected = (
        f"{pairs.format(SOURCE)} JOIN (SELECT {flight} FROM `{STAGING}.flights`) USING ({flight})"
    )
    theirs, ours = (sorted(column(client, sql)) for sql in (expected, pairs.format(STAGING)))
    check(
        theirs == ours and len(ours) == joined > 0,
        f"{joined:,} flights join to planes, each to the same as in production",
    )
