"""Both sides as plain values, for tests that call the planner with no sandbox."""

from dataclasses import replace
from datetime import date

from bqsync import Spec
from bqsync.config.settings import check
from bqsync.model.ledger import Entry, Record, Version
from bqsync.model.names import DatasetName
from bqsync.model.objects import Dataset, Inventory, Kind, Object, Partition, Sides
from bqsync.model.scratch import NO_RUN
from bqsync.planning.comparison import compare
from bqsync.planning.context import Context
from bqsync.planning.desired import Translator
from bqsync.planning.planner import make_plan

SOURCE, DESTINATION = DatasetName("old-p", "a"), DatasetName("new-p", "b")
FIELDS = [{"name": "day", "type": "DATE"}, {"name": "id", "type": "INTEGER"}]


def table(dataset, name="t", rows=None, fields=FIELDS, modified_ms=100, **resource):
    """A table partitioned by day. `rows` gives the number of rows in each partition."""
    partitions = {day: Partition(n, 16 * n, modified_ms) for day, n in (rows or {}).items()}
    resource |= {
        "schema": {"fields": fields},
        "timePartitioning": {"type": "DAY", "field": "day"},
        "lastModifiedTime": str(modified_ms),
        "numRows": str(sum((rows or {}).values())),
    }
    return Object(dataset.child(name), Kind.TABLE, resource, partitions)


def view(dataset, name, sql):
    return Object(dataset.child(name), Kind.VIEW, {"view": {"query": sql, "useLegacySql": False}})


def sides_of(objects, location="US"):
    def dataset(name, where):
        own = tuple(found for found in objects if found.name.parent == name)
        return Dataset(name, where, {"location": where}, own)

    return Sides(source=dataset(SOURCE, "US"), destination=dataset(DESTINATION, location))


def record_of(copy):
    """The record of a table that the pair wrote, from a source that has changed since."""
    return Record(
        kind=copy.kind,
        source=SOURCE.child(copy.name.name),
        destination=copy.name,
        copy=Version.of(copy),
        partitions={name: Entry(None, found) for name, found in copy.partitions.items()},
    )


def plan_of(*objects, location="US", results=None, written=(), **options):
    """`written` are further tables of the destination, which are as the pair wrote them."""
    settings, problems = check(Spec(pairs=[f"{SOURCE}={DESTINATION}"], **options), date(2024, 2, 1))
    assert not problems
    records = {record.key: record for record in map(record_of, written)}
    sides = replace(sides_of((*objects, *written), location), records=records)
    context = Context(
        settings=settings,
        inventory=Inventory((sides,)),
        translator=Translator(settings, [sides]),
        run=NO_RUN,
        now=0,
    )

    def run(scans):
        for scan in scans:
            scan.results[:] = (results[step.id] for step in scan.steps if step.id in results)

    return make_plan(compare(context, run if results else None))
