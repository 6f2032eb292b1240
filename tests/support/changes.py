"""A small table partitioned by day, and ways to ask what a sync did to its partitions."""

from bqsync.model.plan import PartitionState
from tests.support.site import outcome

BY_DAY = {"timePartitioning": {"type": "DAY", "field": "day"}}
WITH_TIME_COLUMN = "id:INT64,day:DATE,total:INT64,updated_at:INT64"
WITHOUT_TIME_COLUMN = "id:INT64,day:DATE,total:INT64,edition:INT64"


def seed_days(site, schema=WITH_TIME_COLUMN, days=5, **resource):
    """Table `t` has the first days of January 2024. Day 3 holds the ids 30, 31 and 32."""
    last = schema.split(",")[-1].partition(":")[0]
    rows = [
        {"id": 10 * day + n, "day": f"2024-01-{day:02}", "total": 1, last: 1}
        for day in range(1, days + 1)
        for n in range(3)
    ]
    site.table("{src}.t", schema, rows, **resource or BY_DAY)


def partitions(result, state, table="t"):
    return [name for name, found in outcome(result, table).partitions.items() if found is state]


def copied(result, table="t"):
    return partitions(result, PartitionState.COPIED, table)


def once(hooks, when, action):
    """Run `action` at the first call, or job, that `when` accepts."""
    done = []

    def hook(event):
        if not done and when(event):
            done.append(True)
            action()

    hooks.append(hook)


def reads_partitions_for_result(sandbox):
    """Match the query that lists the destination's partitions after a write, for the stamp."""
    return lambda call: "PARTITIONS" in str(call.body) and bool(sandbox.usage.jobs["copy"])
