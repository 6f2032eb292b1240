"""Search and vector indexes. Only DDL makes one, and a swap of its table drops it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from bqsync.errors import Failure, ServiceError, SqlError
from bqsync.kinds import Handler
from bqsync.model.actions import Ddl, Drop, NotAllowedError, OwnAction, Piece, Query
from bqsync.model.ledger import definition_digest
from bqsync.model.matches import Match
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind, Object, key_of
from bqsync.model.plan import Risk, State, skipped
from bqsync.model.schema import Json, policy_tags, without
from bqsync.model.source import Source
from bqsync.planning.builder import PlanBuilder
from bqsync.planning.context import ObjectSync
from bqsync.planning.desired import Desired, Translator
from bqsync.read.extras import list_extras, table_of
from bqsync.session.jobs import JobOrder
from bqsync.session.scheduler import Work
from bqsync.session.session import Session
from bqsync.sql.indexes import create_index, drop_index
from bqsync.sql.rewrite import Reference

_SWAPPED = "its table was replaced"


@dataclass(frozen=True, kw_only=True, slots=True)
class PutIndex(OwnAction):
    """Create an index unless it exists, having dropped the one that it `replaces`."""

    table: ObjectName
    index: Json
    location: str
    replaces: str | None = None
    starts_job: ClassVar[bool] = True

    def describe(self) -> tuple[str, str]:
        return "create", f"create the {self.index['indexType'].lower()} index"

    def perform(self, session: Session, step: str) -> Work[None]:
        try:
            for number, sql in enumerate(self._statements()):
                yield from _run(session, f"{step} {number}", self.table, self.location, sql)
        except ServiceError as error:
            # A denial, an edition with no indexes, too few rows or the day's quota.
            if error.failure not in (Failure.DENIED, Failure.PERMANENT, Failure.QUOTA):
                raise
            raise NotAllowedError(f"BigQuery refused to create the index: {error}") from error

    def sql(self, *, repeatable: bool) -> Ddl:
        return [*self._statements()]

    def _statements(self) -> Iterator[str]:
        kind = self.index["indexType"]
        if self.replaces:
            yield drop_index(kind, self.replaces, self.table)
        yield create_index(kind, self.index["indexName"], self.table, self.index["body"])


class Indexes(Handler):
    has_grants = False

    def listing(self, session: Session, dataset: DatasetName) -> Iterator[Object]:
        settings, resource = session.settings, session.connection.catalog.dataset(dataset)
        if resource is None:
            return
        home = settings.mapping.get(dataset, dataset)
        key = settings.destination_query_key if home == dataset else settings.source_query_key
        default_key = key_of(resource, "defaultEncryptionConfiguration")
        like = Query("", resource["location"], key, default_key, reads_source=home != dataset)
        yield from session.scheduler.complete(
            list_extras(session, like, dataset, home, graphs=False)
        )

    def get(self, session: Session, name: ObjectName) -> Json | None:
        return next(
            (o.resource for o in self.listing(session, name.parent) if o.name == name), None
        )

    def desired(self, translator: Translator, match: Match, source: Source) -> Desired:
        if not source.resource["body"]:
            raise skipped("unsupported", "its statement could not be read; create it by hand")
        old, new = table_of(source.name), table_of(match.destination_name)
        table = Reference(
            source=old, destination=new, kind="table", is_target=False, is_created=False, line=1
        )
        return Desired(without(source.resource, "creationTime"), references=(table,))

    def plan(self, builder: PlanBuilder, sync: ObjectSync) -> None:
        match, index, old = sync.match, sync.desired.resource, sync.match.destination
        differs = old and self.differences(sync.source, old, sync.desired)
        if old and not differs and not sync.newer_base:
            return
        table = table_of(sync.source.name)
        found = next(
            o for o in match.sides.source.objects if (o.kind, o.name) == (Kind.TABLE, table)
        )
        if index["indexType"] == "SEARCH" and (found.row_policies or policy_tags(found.fields)):
            reason = "a table with row policies or policy tags takes no new search index"
            raise skipped("unsupported", reason)
        put = PutIndex(
            table=table_of(match.destination_name),
            index=index,
            location=match.sides.destination.location,
            replaces=old.resource["indexName"] if old and differs else None,
        )
        reason = (
            "definition changed" if differs else _SWAPPED if old else "missing at the destination"
        )
        builder.then("create", put, reason, Risk.OVERWRITE if differs else Risk.ADD)
        builder.conclude(State.UPDATED if old else State.CREATED, reason)

    def differences(self, source: Source, destination: Object, desired: Desired) -> list[str]:
        is_same = definition_digest(source) == definition_digest(destination)
        return [] if is_same else ["its definition differs"]

    def delete(self, session: Session, piece: Piece) -> None:
        table, index = table_of(piece.table), self.get(session, piece.table)
        if index and (dataset := session.connection.catalog.dataset(table.parent)):
            sql = drop_index(index["indexType"], index["indexName"], table)
            step = f"drop {piece.table}"
            session.scheduler.complete(_run(session, step, table, dataset["location"], sql))

    def drop_sql(self, action: Drop) -> Ddl:
        raise SqlError("only a sync drops an index")


HANDLER = Indexes()


def restore_own_indexes(builder: PlanBuilder, match: Match) -> None:
    """Add the steps that give a replaced table the indexes that only the destination had."""
    sides, table = match.sides, match.destination_name
    copied = {o.name.name for o in sides.source.objects if o.kind is Kind.INDEX}
    for index in sides.destination.objects:
        if index.kind is not Kind.INDEX or table_of(index.name) != table:
            continue
        record = sides.records.get((Kind.INDEX, index.name.name))
        if index.name.name not in copied and not (record and record.copy):
            put = PutIndex(table=table, index=index.resource, location=sides.destination.location)
            builder.add(f"index {index.resource['indexName']}", put, _SWAPPED, Risk.ADD, tidy=True)


def _run(session: Session, step: str, table: ObjectName, location: str, sql: str) -> Work[None]:
    order = JobOrder(step=step, dataset=table.parent, location=location, writes=Piece(table))
    yield from session.jobs.job(order, lambda _: {"query": {"query": sql, "useLegacySql": False}})
