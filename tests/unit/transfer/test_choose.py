"""Which route a move takes, at the sizes where BigQuery's limits decide."""

from datetime import date

import pytest

from bqsync import Spec
from bqsync.config.settings import check
from bqsync.model.objects import Dataset, Inventory, Kind, Partition, Sides
from bqsync.model.partitioning import NULL, WHOLE
from bqsync.model.plan import UnsyncableError
from bqsync.model.scratch import NO_RUN
from bqsync.model.source import Source
from bqsync.planning.context import Context
from bqsync.planning.desired import Desired, Translator
from bqsync.transfer.choose import choose_routes
from bqsync.transfer.routes import FileRoute, MergeRoute, Move, Statement, truncates
from tests.support.edge_values import field

RANGED = {"rangePartitioning": {"field": "id", "range": {"start": 0, "end": 9000, "interval": 1}}}
INGESTED = {"timePartitioning": {"type": "DAY"}}


def move(changed, of, *, to="EU", bucket="stage", layout=RANGED, size_bytes=8, **details):
    """`changed` of the source's partitions are to move. A list names them itself."""
    settings, _ = check(Spec(pairs=["old-p.a=new-p.b"], src_bucket=bucket), date(2024, 1, 1))
    (pair,) = settings.pairs
    sides = Sides(source=Dataset(pair.source, "US"), destination=Dataset(pair.destination, to))
    resource = {"schema": {"fields": [field("id", "INT64")]}, **layout}
    names = changed if isinstance(changed, list) else [str(n) for n in range(changed)]
    partitions = dict.fromkeys([*map(str, range(of)), *names], Partition(1, size_bytes, 1))
    context = Context(
        settings=settings,
        inventory=Inventory((sides,)),
        translator=Translator(settings, [sides]),
        run=NO_RUN,
        now=0,
    )
    return Move(
        context=context,
        sides=sides,
        source=Source(pair.source.child("t"), Kind.TABLE, resource, partitions),
        desired=Desired(resource),
        table=pair.destination.child("t"),
        existing=partitions,
        partitions=names,
        **{"policies": (), "may_truncate": True, "reason": "it differs"} | details,
    )


@pytest.mark.parametrize(
    ("given", "jobs", "merged", "fill"),
    [
        (move(3, of=3650), 3, 0, None),
        (move(3000, of=3650), WHOLE, 0, None),
        (move(3000, of=3650, to="US"), WHOLE, 0, None),
        (move(501, of=3650, to="US"), WHOLE, 0, None),
        (move(501, of=3650), 0, 501, Statement.EXPORT),
        (move(4001, of=4001), 0, 4001, FileRoute),
        (move(4001, of=4001, to="US"), 0, 4001, Statement.INSERT),
        (move(10, of=10, may_truncate=False), 10, 0, None),
        (move(500, of=500, layout=INGESTED), 500, 0, None),
        (move(501, of=501, layout=INGESTED), 0, 501, Statement.EXPORT),
        (move(["1", NULL], of=10), 1, 1, FileRoute),
        (move(1, of=10, copyable=False), 0, 1, FileRoute),
        (move(1, of=10, bucket=None), WHOLE, 0, None),
    ],
)
def test_the_route_fits_the_size_of_the_change(given, jobs, merged, fill):
    routes = choose_routes(given)

    merges = [route for route in routes if isinstance(route, MergeRoute)]
    by_jobs = sum(len(route.partitions) for route in routes if route not in merges)
    assert (WHOLE if truncates(routes) else by_jobs) == jobs
    assert sum(len(route.partitions) for route in merges) == merged
    assert all(fill in (route.fill, type(route.fill)) for route in merges)
    assert ("billed" in str(routes[-1])) == bool(merged)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (move(1, of=4001, bucket=None), "over 4,000 partitions"),
        (move(1, of=21, bucket=None, size_bytes=2**40), "over 20 TiB"),
    ],
)
def test_a_cross_region_copy_is_refused_beyond_its_limits(given, words):
    with pytest.raises(UnsyncableError, match=f"{words}; add --src-bucket"):
        choose_routes(given)
