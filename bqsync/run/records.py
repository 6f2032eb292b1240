"""Carry out the steps that write to the ledger."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace

from bqsync.gcp.clock import Rate
from bqsync.gcp.jobs import Job
from bqsync.model import actions
from bqsync.model.ledger import Record, Version
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind, Object, Sides
from bqsync.model.plan import Loss, Step, Subject
from bqsync.model.schema import Json
from bqsync.model.scratch import digest
from bqsync.model.times import to_ms
from bqsync.read.ledger import published_by
from bqsync.read.partitions import list_partitions
from bqsync.run.tables import TableWriter
from bqsync.session.jobs import JobOrder
from bqsync.session.scheduler import Ending, Work
from bqsync.session.session import Session
from bqsync.state.ledger import end_row, insert_statements, record_row
from bqsync.state.records import Published, settled

# BigQuery allows 25 DML statements in 10 s to a table, and pairs may share a ledger.
_DML_RATE = Rate(20, 11)


class LedgerWriter:
    """Writes records. It is told how each step ended, and of each job that published rows."""

    def __init__(self, session: Session, tables: TableWriter) -> None:
        self._session, self._tables = session, tables
        self._published: dict[Subject, dict[str, Published]] = defaultdict(dict)
        self._failed: set[Subject] = set()
        self._losses: dict[DatasetName, Loss] = defaultdict(Loss)

    def note_job(self, step: Step, job: Job) -> None:
        self._published[step.subject][digest(step.id)] = published_by(job)

    def note_ending(self, step: Step, ending: Ending) -> None:
        if ending is None:
            self._losses[step.subject.dataset] += step.loss
        elif not step.tidy:
            self._failed.add(step.subject)

    def write(self, step: Step, action: actions.WriteRecords, sides: Sides) -> Work[None]:
        run, records = self._session.run.text, action.records
        if action.as_results:
            records = yield from self._results(records, sides)
        rows = [record_row(record, run) for record in records]
        if action.ends:
            rows.append(end_row(action.ends, run, self._summary(step.subject.dataset, action)))
        for number, sql in enumerate(insert_statements(action.ledger, rows)):
            yield from self.run(step, action.ledger, replace(action.like, sql=sql), number)

    def run(
        self, step: Step, ledger: ObjectName, query: actions.Query, number: int = 0
    ) -> Work[None]:
        jobs = self._session.jobs
        yield from jobs.wait(jobs.pacer.reserve(ledger, _DML_RATE))
        order = JobOrder(
            step=f"{step.id} {number}", dataset=step.subject.dataset, location=query.location
        )
        yield from jobs.query(order, lambda _: query)

    def _results(self, records: Sequence[Record], sides: Sides) -> Work[tuple[Record, ...]]:
        """Settle the intents. That of an object which failed is left for the next run."""
        done = [r for r in records if Subject(r.kind, r.destination) not in self._failed]
        names = [
            r.destination for r in done if r.kind is Kind.TABLE and r.intent and r.intent.definition
        ]
        tables = yield from self._read_tables(
            [n for n in names if isinstance(n, ObjectName)], sides
        )
        results = (self._result(record, tables) for record in done)
        read_ms = self._session.as_of_ms or to_ms(self._session.started)
        return tuple(result.read_at(read_ms) for result in results if result)

    def _read_tables(self, names: Sequence[ObjectName], sides: Sides) -> Work[dict[object, Object]]:
        """Read each table before its partitions, so that its time vouches for no later edit."""
        session, dataset = self._session, sides.destination.name
        resources = {name: self._tables.latest(name) for name in names}
        if not (tables := [Object(n, Kind.TABLE, r) for n, r in resources.items() if r]):
            return {}
        like = session.settings.query(sides, dataset, "")
        listed = yield from list_partitions(session, [t.name for t in tables], like, dataset)
        for error in filter(None, (listing.error for listing in listed.values())):
            raise error
        return {t.name: listed[t.name].added_to(t, session.bigquery_time()) for t in tables}

    def _result(self, record: Record, tables: dict[object, Object]) -> Record | None:
        intent, name = record.intent, record.destination
        if intent is None:
            return record
        if not intent.definition:
            return settled(record, None, {})
        assert isinstance(name, ObjectName)
        if record.kind is Kind.TABLE:
            table = tables.get(name)
            return self._table_result(record, table) if table and not table.problem else None
        written = replace(record, intent=None, partitions={}, written_ms=self._now_ms)
        if record.kind is Kind.VIEW and (resource := self._tables.latest(name)):
            found = Version.of(Object(name, record.kind, resource))
            if found.definition == intent.definition:
                return replace(written, copy=found)
        return replace(written, copy=Version(intent.definition), options="")

    def _table_result(self, record: Record, table: Object) -> Record:
        assert record.intent
        published = self._published[Subject(record.kind, table.name)]
        if table.has_one_time and (patched_ms := self._tables.patched_ms.get(table.name)):
            published = published | {"patch": Published(patched_ms)}
        result = settled(record, table, published)
        own, behind = result.own_partitions(table), set(record.behind)
        planned = {name for name, entry in record.intent.partitions.items() if entry.destination}
        checked = (table.partitions.keys() | planned) - behind
        if checked - own.keys() and record.options:
            self._tables.warnings.append(f"someone edited {table.name} during the run")
        is_in_sync = all(name in own and own[name].source for name in checked)
        shallow = record.shallow if any(entry.shallow for entry in own.values()) else ""
        return replace(result, options=record.options if is_in_sync else "", shallow=shallow)

    def _summary(self, dataset: DatasetName, action: actions.WriteRecords) -> Json:
        cost = self._session.spent
        return {
            "failed": sum(subject.dataset == dataset for subject in self._failed),
            "refused": action.refused,
            "bytes_billed": cost.bytes_billed,
            "bytes_moved": cost.bytes_moved,
            "loss": asdict(self._losses[dataset]),
        }

    @property
    def _now_ms(self) -> int:
        return int(self._session.bigquery_time() * 1000)
