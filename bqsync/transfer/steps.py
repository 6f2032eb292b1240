"""The steps of each route: stage the rows, check them against the plan, and publish them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import assert_never

from bqsync.model import actions
from bqsync.model.actions import Piece, Query
from bqsync.model.names import ObjectName
from bqsync.model.objects import Kind
from bqsync.model.ordering import batches
from bqsync.model.partitioning import WHOLE
from bqsync.model.plan import MINIMUM_BILLED_BYTES, Risk, SourceAsPlanned, billed
from bqsync.model.schema import Json
from bqsync.model.scratch import RunId
from bqsync.planning.builder import PlanBuilder, work_ids
from bqsync.planning.security import staging_policy
from bqsync.sql import transfer
from bqsync.sql.metadata import clone_statement
from bqsync.transfer import pins
from bqsync.transfer.files import Files, FileSteps
from bqsync.transfer.pins import add_copy, needs_no_pin
from bqsync.transfer.routes import (
    PARTITIONS_PER_JOB,
    BatchRoute,
    CloneRoute,
    CopyRoute,
    FileRoute,
    MergeRoute,
    Move,
    Route,
    Statement,
)


class RouteSteps:
    """Adds the steps of one move: `stage`, `check` and `publish`, in that order."""

    def __init__(self, builder: PlanBuilder, move: Move, routes: Sequence[Route]) -> None:
        self._builder, self._move, self._routes = builder, move, routes
        self._file_steps = FileSteps(builder, move)
        self._pin: ObjectName | None = None
        self._pinned: list[str] = []
        self._partition_files: dict[str, Files] = {}
        self._merge_files: list[Files] = []
        self._batches: list[RouteSteps] = []
        # Steps that must have ended before the table is written to.
        self._after: tuple[str, ...] = ()

    def stage(self) -> None:
        """Read the rows into a pin, a clone or files. Nothing at the destination changes yet."""
        builder, files, to_pin = self._builder, self._file_steps, self._pinned
        for route in self._routes:
            match route:
                case CopyRoute() if needs_no_pin(self._move):
                    pass
                case CopyRoute():
                    to_pin += route.partitions if self._move.context.runner.starts_jobs else ()
                case CloneRoute():
                    self._clone(route)
                case FileRoute():
                    self._partition_files = files.extract(route)
                case MergeRoute(fill=FileRoute() as fill):
                    self._merge_files = [*files.extract(fill, "to merge").values()]
                case MergeRoute(fill=Statement.EXPORT):
                    self._merge_files = [files.export(route.partitions)]
                case MergeRoute():
                    to_pin += route.partitions if pins.can_pin_for_query(self._move) else ()
                case BatchRoute():
                    self._batches = [
                        RouteSteps(builder, replace(self._move, batch=number), routes)
                        for number, routes in enumerate(route.batches, 1)
                    ]
                    self._batches[0].stage()
                case _:
                    assert_never(route)
        if written := [*self._partition_files.values(), *self._merge_files]:
            builder.wait_for(each.written_by for each in written)
        if to_pin:
            self._pin = pins.add_pin(builder, self._move, to_pin)

    def check(self) -> None:
        """Make later steps wait until the source is seen to have been as planned."""
        builder, move = self._builder, self._move
        if self._batches:
            self._batches[0].check()
        elif any(isinstance(route, CloneRoute) for route in self._routes):
            assumed = SourceAsPlanned(
                planned=move.source, moved=(*move.source.partitions,), staged=move.table, alike=True
            )
            reason = "the source must still be as planned, and the clone like it"
            builder.then(
                "check clone", actions.Checkpoint(), reason, Risk.READ, precondition=assumed
            )
        elif self._partition_files or self._merge_files or self._pinned:
            builder.wait_for([self._check("check source", builder.ready, self._pinned, self._pin)])

    def publish(self) -> None:
        """Put the rows into the table by copy jobs, loads or MERGE. A clone is swapped in later."""
        builder, first = self._builder, len(self._builder.steps)
        last: list[str] = []
        for route in self._routes:
            match route:
                case CopyRoute() if needs_no_pin(self._move):
                    last.append(add_copy(builder, self._move))
                case CopyRoute() if not self._move.context.runner.starts_jobs:
                    last.append(self._copy_source())
                case CopyRoute():
                    assert self._pin
                    last += [self._copy(self._pin, p, builder.ready) for p in route.partitions]
                case CloneRoute():
                    last += builder.ready
                case FileRoute():
                    last += self._load_each(route)
                case MergeRoute():
                    # Any job on the same table could abort a MERGE, so it runs after them.
                    last.append(self._merge(route, after=(*self._after, *last)))
                case BatchRoute():
                    last += self._publish_batches()
                case _:
                    assert_never(route)
        if self._pin:
            self._drop("pin", self._pin, first)
        builder.wait_for(last)
        builder.describe(
            route="; ".join(map(str, self._routes)),
            shows_route=self._move.source.reading is not None,
        )

    def _publish_batches(self) -> list[str]:
        """Stage, check and publish each batch in turn, with two under way at a time.

        So the files of one move while the last one loads, and a failure wastes little.
        """
        builder, checked, written = self._builder, self._builder.ready, list[str]()
        for batch in self._batches:
            if written:
                builder.wait_for((*checked, *written[-2:-1]))
                batch.stage()
                batch.check()
            checked, batch._after = builder.ready, tuple(written[-1:])
            batch.publish()
            label, reason = batch._move.label("end"), "later batches wait for this one"
            written.append(builder.add(label, actions.Checkpoint(), reason, Risk.READ))
        return written

    def _check(
        self,
        label: str,
        needs: tuple[str, ...],
        partitions: Sequence[str] | None,
        staged: ObjectName | None = None,
    ) -> str:
        """Add the step that later writes wait for. `partitions` defaults to those of all routes."""
        move = self._move
        names = partitions or [name for route in self._routes for name in route.partitions]
        assumed = SourceAsPlanned(planned=move.source, moved=(*move.covered(names),), staged=staged)
        reason = "the source must still be as planned"
        return self._builder.add(
            move.label(label),
            actions.Checkpoint(),
            reason,
            Risk.READ,
            needs=needs,
            precondition=assumed,
        )

    def _clone(self, route: CloneRoute) -> None:
        """Add the clone, which is its own pin."""
        move, source = self._move, self._move.source
        sql = clone_statement(source=source.name, clone=move.table, labels=route.labels.items())
        clone = actions.Clone(source=source.name, table=move.table, query=Query(sql, move.location))
        self._builder.then("clone", clone, move.reason, Risk.ADD)

    def _load_each(self, route: FileRoute) -> list[str]:
        """Add the loads. Those that overwrite rows, or come in shares, go through staging."""
        move, names, files = self._move, route.partitions, self._partition_files
        load, fields, ready = self._file_steps.load, move.desired.fields, self._builder.ready
        staged = [name for name in names if move.overwrites(name) or move.shares([name]) > 1]
        new = [name for name in names if name not in staged]
        loads = {Piece(move.table, name): [files[name]] for name in new}
        if new and route.together:
            loads = {Piece(move.table): [files[name] for name in new]}
        last = [load(each, into, fields, ready, self._after) for into, each in loads.items()]
        if staged:
            with self._staging("twin", move.staging_resource()) as (staging, made):
                for name in staged:
                    loaded = load([files[name]], Piece(staging, name), fields, (made,))
                    last.append(self._copy(staging, name, (loaded,)))
        return last

    def _copy(self, staging: ObjectName, name: str, needs: tuple[str, ...]) -> str:
        move = self._move
        is_first_copy = staging == self._pin and not move.context.crosses
        copy = actions.Copy(
            source=Piece(staging, name),
            destination=Piece(move.table, name),
            location=move.location,
            key=move.desired.key,
            expected=move.expected([name]) if is_first_copy else None,
            creates=move.creates,
            # Appending keeps the expiry of a staging table.
            append=RunId.of_staging(move.table.name) is not None,
        )
        return self._builder.add(
            f"copy {name}".strip(),
            copy,
            move.reason,
            Risk.OVERWRITE if move.overwrites(name) else Risk.ADD,
            needs=needs,
            after=self._after,
            precondition=move.before_truncating,
            bytes_moved=move.size_bytes([name]) if is_first_copy else 0,
        )

    def _copy_source(self) -> str:
        """Add a script's copy. It goes into a new table, so it needs no pin."""
        move = self._move
        copied = self._copy(move.source.name, WHOLE, self._builder.ready)
        return copied if move.creates else self._check("check copy", (copied,), None, move.table)

    def _merge(self, route: MergeRoute, after: tuple[str, ...]) -> str:
        move, encoded = self._move, route.fill is Statement.EXPORT
        staged = route.fill.partitions if isinstance(route.fill, FileRoute) else route.partitions
        fields, partitioning = move.desired.fields, move.source.partitioning
        staged_fields = transfer.transit_fields(fields, partitioning, encoded=encoded)
        with self._staging("merge", move.staging_resource(staged_fields)) as (staging, made):
            if files := self._merge_files:
                last = self._file_steps.load(files, Piece(staging), staged_fields, (made,))
            else:
                last = self._insert(staging, staged, made)
            for number, batch in enumerate(batches(route.partitions, PARTITIONS_PER_JOB), 1):
                sql = transfer.merge_statement(
                    staging=staging,
                    table=move.table,
                    fields=fields,
                    partitioning=partitioning,
                    ids=move.ids(batch),
                    encoded=encoded,
                )
                replaced = [move.existing[n].size_bytes for n in batch if n in move.existing]
                last = self._builder.add(
                    move.label(f"merge {number}"),
                    actions.ChangeRows(move.table, self._query(sql), tuple(batch)),
                    move.reason,
                    Risk.OVERWRITE if replaced else Risk.ADD,
                    needs=(last,),
                    after=after,
                    bytes_billed=billed(move.size_bytes(staged)) + billed(sum(replaced)),
                )
        return last

    def _insert(self, staging: ObjectName, names: Sequence[str], made: str) -> str:
        """Add the INSERT into staging. With no pin, the source is checked before and after."""
        move = self._move
        pin = self._pin if pins.can_pin_for_query(move) else None
        sql = transfer.stage_statement(
            source=pin or move.source.rows_from,
            staging=staging,
            fields=move.desired.fields,
            partitioning=move.source.partitioning,
            ids=move.ids(names),
        )
        size = move.size_bytes(names)
        inserted = self._builder.add(
            "stage",
            actions.ChangeRows(staging, self._query(sql), expected=move.expected(names)),
            move.reason,
            Risk.ADD,
            needs=(made,),
            precondition=None if pin else SourceAsPlanned(planned=move.source),
            bytes_moved=size,
            bytes_billed=billed(size) + MINIMUM_BILLED_BYTES,
        )
        return inserted if pin else self._check("check staged rows", (inserted,), names)

    def _query(self, sql: str) -> Query:
        """Return DML under its table's key, which is the only one that it may name."""
        return Query(sql, self._move.location, self._move.desired.key)

    @contextmanager
    def _staging(self, purpose: str, resource: Json) -> Iterator[tuple[ObjectName, str]]:
        """Yield a protected staging table and the step that makes it. It is dropped after use."""
        builder, move, purpose = self._builder, self._move, self._move.label(purpose)
        staging, first = move.context.run.staging(move.table, purpose), len(builder.steps)
        create = actions.CreateTable(staging, Kind.TABLE, resource, staging=True)
        reason = "rows are counted before they replace any"
        made = builder.add(f"create {purpose} staging", create, reason, Risk.ADD)
        if move.policies:
            protect = actions.PutRowPolicy(staging, staging_policy(move.policies))
            label, reason = f"protect {purpose} staging", "rows in transit are protected too"
            made = builder.add(label, protect, reason, Risk.ADD, needs=(made,))
        yield staging, made
        self._drop(purpose, staging, first)

    def _drop(self, purpose: str, staging: ObjectName, first: int) -> None:
        """Drop a staging table once the steps from the position `first` on have ended."""
        drop, users = actions.DropStaging(staging), work_ids(self._builder.steps[first:])
        self._builder.tidy(f"drop {purpose} staging", drop, "it is no longer needed", users)
