"""Read the ledgers of a pair, and find out from their jobs what killed runs wrote."""

from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count

from bqsync.errors import BqsyncError, ServiceError
from bqsync.gcp.jobs import Job, JobId
from bqsync.model.ledger import Record, RecordKey, Write
from bqsync.model.matches import match_objects
from bqsync.model.names import ObjectName
from bqsync.model.objects import Dataset, Kind, Object, Sides
from bqsync.model.scratch import LEDGER, RunId
from bqsync.session.scheduler import Task
from bqsync.session.session import Session
from bqsync.state.ledger import read_ledger
from bqsync.state.records import (
    Published,
    imported_records,
    settled,
    stored_records,
    unexplained_writes,
)

# An attempt can end before its job is submitted, so one missing job does not end the search.
_MISSES = 2


def with_ledgers(session: Session, all_sides: Sequence[Sides]) -> list[Sides]:
    """Add each side's ledger, and the records that hold. Both sides must have been listed."""
    state, is_restore = session.settings.state_dataset, session.settings.is_restore
    datasets = [d for sides in all_sides for d in (sides.source, sides.destination)]
    tables = {dataset.name.child(LEDGER) for dataset in datasets if dataset.lists_ledger}
    tables |= {state.child(LEDGER)} if state else set()
    rows: dict[ObjectName, list[list[str | None]] | None] = {}

    def read(table: ObjectName) -> None:
        rows[table] = session.connection.catalog.table_rows(table)

    errors = session.run_all("reading", [Task(id=str(t), work=partial(read, t)) for t in tables])

    def filled(dataset: Dataset) -> Dataset:
        own = dataset.name.child(LEDGER)
        home = state.child(LEDGER) if state else own
        try:
            for table in (own, home):
                if error := errors.get(str(table)):
                    raise BqsyncError(f"the ledger {table} could not be read: {error}")
            # What was recorded before --state-dataset was given still counts.
            earlier = rows.get(own) or () if own != home else ()
            ledger = read_ledger(home, dataset.name, rows.get(home), earlier)
        except BqsyncError as error:
            return replace(dataset, problem=dataset.problem or str(error))
        return replace(dataset, ledger=ledger)

    found = [Sides(source=filled(s.source), destination=filled(s.destination)) for s in all_sides]
    return [replace(s, records=stored_records(s, of_any_source=is_restore)) for s in found]


def with_settled_records(session: Session, sides: Sides, read: Container[ObjectName]) -> Sides:
    """Return a pair with the intents of the objects `read` settled, and old stamps imported."""
    ledger, dataset = sides.destination.ledger, sides.destination
    if ledger is None or sides.problem:
        return sides
    records = {**sides.records, **{r.key: r for r in imported_records(sides, read)}}
    objects = {
        match.record.key: match.destination for match in match_objects(sides) if match.record
    }
    unfinished = {
        key: (record, found)
        for key, record in sides.records.items()
        if record.intent and not record.is_reversed
        if (found := objects.get(key)) is None or (found.name in read and not found.problem)
    }
    published: dict[RecordKey, dict[str, Published]] = {key: {} for key in unfinished}

    def look_up(record: Record, write: Write) -> None:
        if job := _succeeded(session, dataset, record, write):
            published[record.key][write.job] = published_by(job)

    tasks = []
    for key, (record, found) in unfinished.items():
        for write in _writes_to_explain(record, found):
            if key in ledger.script_ends:
                published[key][write.job] = Published(ledger.script_ends[key])
            elif RunId.is_valid(record.run):
                tasks.append(Task(id=write.job, work=partial(look_up, record, write)))
    if tasks:
        session.run_all("reading", tasks)
    records |= {key: settled(r, found, published[key]) for key, (r, found) in unfinished.items()}
    return replace(sides, records=records)


def published_by(job: Job) -> Published:
    paths = (
        ("copy", "copiedRows"),
        ("load", "outputRows"),
        ("query", "dmlStats", "insertedRowCount"),
    )
    counts = (rows for path in paths if (rows := job.figure(*path)) is not None)
    return Published(job.ended_ms, next(counts, None))


def _writes_to_explain(record: Record, found: Object | None) -> list[Write]:
    return unexplained_writes(record, found) if found and found.kind is Kind.TABLE else []


def _succeeded(session: Session, dataset: Dataset, record: Record, write: Write) -> Job | None:
    """Return the job that did a write, if the caller can read it and it succeeded."""
    with suppress(ServiceError):
        for job in _attempts(session, dataset, record, write):
            # An earlier round of that run may have had a step of the same name.
            if job.done and not job.error and job.ended_ms >= record.recorded_ms:
                return job
    return None


def _attempts(session: Session, dataset: Dataset, record: Record, write: Write) -> Iterator[Job]:
    assert record.intent
    misses = 0
    for attempt in count(1):
        name = RunId(record.run).job_of(dataset.name, write.job, attempt)
        job = session.connection.jobs.get(JobId(record.intent.project, dataset.location, name))
        misses = 0 if job else misses + 1
        if misses == _MISSES:
            return
        yield from filter(None, [job])
