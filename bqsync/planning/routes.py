"""How rows get from a source table into a destination table.

Copy, extract and load jobs are free and atomic, so they come first. What they cannot do, or would
strip of protection, passes through an unpartitioned staging table and is published by MERGE.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from bqsync.model import actions
from bqsync.model.actions import Expected, FileFormat, Piece
from bqsync.model.names import Folder, ObjectName
from bqsync.model.objects import Kind, Object, Partitions, RowPolicy, Sides
from bqsync.model.partitioning import WHOLE, is_special
from bqsync.model.plan import MINIMUM_BILLED_BYTES, Risk
from bqsync.model.schema import Fields, Json, policy_tags
from bqsync.model.stamps import digest
from bqsync.planning.context import Context, destination_query, source_query
from bqsync.planning.desired import Desired
from bqsync.planning.drafts import Draft, UnsyncableError, batches, counted
from bqsync.planning.protection import staging_policy
from bqsync.sql import transfer

PARTITIONS_PER_JOB = 4000
# A table takes 1,500 jobs a day; this leaves room for retries and for a second run.
JOBS_PER_TABLE = 500
_CROSS_REGION_COPY_BYTES = 20 * 2**40
_FORMAT_NAMES = {"AVRO": "Avro", "NEWLINE_DELIMITED_JSON": "JSON"}
_STORAGE_SETTINGS = ("schema", "timePartitioning", "rangePartitioning", "clustering")


@dataclass(frozen=True, kw_only=True)
class Move:
    """Bring `partitions` of `source` into `table`, which now holds `held`.

    `may_truncate` allows replacing the whole table. `policies` are those on the table when the
    rows arrive. `fresh` marks a staging table, which is appended to so that it keeps its expiry.
    """

    context: Context
    sides: Sides
    source: Object
    desired: Desired
    table: ObjectName
    held: Partitions
    partitions: Sequence[str]
    policies: Sequence[RowPolicy]
    may_truncate: bool
    reason: str
    fresh: bool = False
    copyable: bool = True

    @cached_property
    def truncates(self) -> bool:
        """Whether one job replaces the whole table."""
        if self._by_cross_region_copy:
            return True
        fits = len({*self.source.partitions, *self.held}) <= PARTITIONS_PER_JOB
        # Files do not say when their rows were ingested.
        keeps_partitions = not (self.context.crosses and self._by_ingestion)
        cheaper = self._most_changed or (
            len(self.partitions) > JOBS_PER_TABLE and not self.context.crosses
        )
        return self.may_truncate and not self._why_merge and fits and keeps_partitions and cheaper

    def plan(self, draft: Draft, creates: Json | None = None) -> None:
        """Add the steps. `creates` is for a table that `truncates`, and that the job may make."""
        if self._by_cross_region_copy:
            self._check_cross_region_copy()
        regular = [name for name in self.partitions if not is_special(name)]
        by_jobs = [] if self._why_merge or len(regular) > JOBS_PER_TABLE else regular
        merged = [name for name in self.partitions if is_special(name) or not by_jobs]
        if self.truncates:
            by_jobs, merged = [WHOLE], []
        last_steps = self._by_jobs(draft, by_jobs, creates)
        if merged:
            last_steps.append(self._by_merge(draft, merged))
        draft.ready = tuple(last_steps)
        draft.outcome = replace(draft.outcome, route=self._describe(by_jobs, merged))

    def _by_jobs(self, draft: Draft, pieces: Sequence[str], creates: Json | None) -> list[str]:
        if not self._by_files:
            return [
                self._copy(draft, self.source.name, name, draft.ready, creates) for name in pieces
            ]
        # Rows that would overwrite others are counted in a twin of the table first.
        staged = {n for n in pieces if self._risk(n) is not Risk.ADD}
        twin = self.context.run.staging(self.table, "twin")
        first_step = len(draft.steps)
        twin_made = self._create_twin(draft, twin) if staged else ""
        last_steps = []
        for name in pieces:
            if name in staged:
                loaded = self._extract_and_load(draft, [name], Piece(twin, name), (twin_made,))
                last_steps.append(self._copy(draft, twin, name, (loaded,)))
            else:
                into = Piece(self.table, name)
                last_steps.append(self._extract_and_load(draft, [name], into, draft.ready, creates))
        if staged:
            _drop_staging(draft, twin, first_step)
        return last_steps

    def _copy(
        self,
        draft: Draft,
        origin: ObjectName,
        name: str,
        needs: tuple[str, ...],
        creates: Json | None = None,
    ) -> str:
        from_source = origin == self.source.name
        action = actions.Copy(
            source=Piece(origin, name),
            destination=Piece(self.table, name),
            location=(self.sides.source if from_source else self.sides.destination).location,
            key=self.desired.key,
            expected=self._expected([name]) if from_source else None,
            creates=creates,
            append=self.fresh and not self._by_cross_region_copy,
        )
        size = self._size([name]) if from_source else 0
        label = f"copy {name}".strip()
        return draft.add(
            label, action, self.reason, self._risk(name), needs=needs, bytes_moved=size
        )

    def _by_merge(self, draft: Draft, names: Sequence[str]) -> str:
        source, fields = self.source, self.desired.fields
        encoded = self._needs_export(names)
        staging = self.context.run.staging(self.table, "merge")
        first_step = len(draft.steps)
        staged_fields = transfer.transit_fields(fields, source.partitioning, encoded=encoded)
        last = self._create_staging(draft, staging, {"schema": {"fields": staged_fields}})
        if not self.context.crosses:
            last = self._insert(draft, staging, names, last)
        elif encoded:
            last = self._export_and_load(draft, staging, staged_fields, names, last)
        else:
            pieces = [WHOLE] if self._most(names) else names
            last = self._extract_and_load(
                draft, pieces, Piece(staging), (last,), None, staged_fields
            )
        for number, batch in enumerate(batches(names, PARTITIONS_PER_JOB), 1):
            sql = transfer.merge_statement(
                staging=staging,
                table=self.table,
                fields=fields,
                partitioning=source.partitioning,
                ids=self._ids(batch),
                encoded=encoded,
            )
            replaced = sum(self.held[name].size_bytes for name in batch if name in self.held)
            last = draft.add(
                f"merge {number}",
                self._change_rows(self.table, sql, tuple(batch)),
                self.reason,
                Risk.OVERWRITE if replaced else Risk.ADD,
                needs=(last,),
                bytes_billed=_billed(self._size(names)) + _billed(replaced),
            )
        _drop_staging(draft, staging, first_step)
        return last

    def _insert(self, draft: Draft, staging: ObjectName, names: Sequence[str], after: str) -> str:
        sql = transfer.stage_statement(
            source=self.source.name,
            staging=staging,
            fields=self.desired.fields,
            partitioning=self.source.partitioning,
            ids=self._ids(names),
        )
        action = replace(self._change_rows(staging, sql, (WHOLE,)), expected=self._expected(names))
        size = self._size(names)
        sizes = {"bytes_moved": size, "bytes_billed": _billed(size) + MINIMUM_BILLED_BYTES}
        return draft.add("stage", action, self.reason, Risk.ADD, needs=(after,), **sizes)

    def _change_rows(
        self, table: ObjectName, sql: str, names: tuple[str, ...]
    ) -> actions.ChangeRows:
        query = destination_query(self.context.settings, self.sides, sql)
        return actions.ChangeRows(table, replace(query, key=self.desired.key), names)

    def _export_and_load(
        self, draft: Draft, staging: ObjectName, fields: Fields, names: Sequence[str], after: str
    ) -> str:
        source, folder = self.source, self._folder("export")
        sql = transfer.export_select(
            source.name, source.fields, source.partitioning, self._ids(names)
        )
        query = source_query(self.context.settings, self.sides, sql)
        exported = draft.add(
            "export",
            actions.Export(query, folder[0], self._expected(names)),
            self.reason,
            Risk.ADD,
            needs=(after,),
            bytes_billed=_billed(self._size(names)),
        )
        return self._load(draft, {"export": exported}, names, Piece(staging), "AVRO", fields, None)

    def _extract_and_load(
        self,
        draft: Draft,
        names: Sequence[str],
        into: Piece,
        needs: tuple[str, ...],
        creates: Json | None = None,
        fields: Fields | None = None,
    ) -> str:
        file_format = self._transport.format or "AVRO"
        extracts = {}
        for name in names:
            label = f"extract {name}".strip()
            action = actions.Extract(
                Piece(self.source.name, name),
                self._folder(label)[0],
                file_format,
                self.sides.source.location,
                self._expected([name]),
            )
            extracts[label] = draft.add(label, action, self.reason, Risk.ADD, needs=needs)
        fields = fields or self.desired.fields
        return self._load(draft, extracts, names, into, file_format, fields, creates)

    def _load(
        self,
        draft: Draft,
        writers: dict[str, str],
        names: Sequence[str],
        into: Piece,
        file_format: FileFormat,
        fields: Fields,
        creates: Json | None,
    ) -> str:
        """Load the files that these steps write, by their labels, and then remove them."""
        arrivals = []
        for label, step in writers.items():
            first, last = self._folder(label)[0], self._folder(label)[-1]
            if first != last:
                move = actions.MoveFiles(source=first, destination=last)
                reason = "the load reads from the destination's bucket"
                step = draft.add(f"move files of {label}", move, reason, Risk.ADD, needs=(step,))
            arrivals.append(step)
        action = actions.Load(
            folders=tuple(self._folder(label)[-1] for label in writers),
            destination=into,
            format=file_format,
            fields=fields,
            location=self.sides.destination.location,
            key=self.desired.key,
            expected=self._expected(names),
            creates=creates,
            append=self.fresh or into.table != self.table,
        )
        loaded = draft.add(
            f"load files of {next(iter(writers))}",
            action,
            self.reason,
            Risk.ADD,
            needs=tuple(arrivals),
            bytes_moved=self._size(names),
        )
        for label in writers:
            for number, folder in enumerate(self._folder(label), 1):
                remove = actions.RemoveFiles(folder)
                draft.tidy(f"remove files {number} of {label}", remove, "they are loaded", [loaded])
        return loaded

    def _create_twin(self, draft: Draft, twin: ObjectName) -> str:
        storage = {k: v for k, v in self.desired.resource.items() if k in _STORAGE_SETTINGS}
        return self._create_staging(draft, twin, storage)

    def _create_staging(self, draft: Draft, staging: ObjectName, resource: Json) -> str:
        if self.desired.key:
            resource = resource | {"encryptionConfiguration": {"kmsKeyName": self.desired.key}}
        create = actions.CreateTable(staging, Kind.TABLE, resource, staging=True)
        reason = "rows are counted before they replace any"
        last = draft.add(f"create staging {staging.name[-16:]}", create, reason, Risk.ADD)
        if self.policies:
            protect = actions.PutRowPolicy(staging, staging_policy(self.policies))
            reason = "rows in transit are protected too"
            last = draft.add("protect staging", protect, reason, Risk.ADD, needs=(last,))
        return last

    def _check_cross_region_copy(self) -> None:
        source = self.source
        obstacles = {
            "it would replace the whole table": not self.may_truncate,
            "it cannot carry row policies": bool(self.policies),
            "it cannot carry policy tags": bool(
                policy_tags([*source.fields, *self.desired.fields])
            ),
            "it cannot add a key": bool(self.desired.key) and not source.key,
            "the table is over 20 TiB": source.size_bytes > _CROSS_REGION_COPY_BYTES,
            "there are over 4,000 partitions": len(source.partitions) > PARTITIONS_PER_JOB,
            "BigQuery refuses to copy this table": not self.copyable,
        }
        if found := [obstacle for obstacle, holds in obstacles.items() if holds]:
            raise UnsyncableError(
                "needs-bucket",
                f"with no bucket, only a cross-region copy job can move rows, and {found[0]}; "
                "add --src-bucket and --dst-bucket",
            )

    def _describe(self, by_jobs: Sequence[str], merged: Sequence[str]) -> str:
        if self._by_files:
            name = _FORMAT_NAMES.get(self._transport.format or "")
            free = f"extract and load as {name} ({self._transport.why})"
        else:
            free = "cross-region copy job" if self.context.crosses else "copy job"
        parts = []
        if by_jobs:
            scope = "the whole table" if by_jobs == [WHOLE] else counted(len(by_jobs), "partition")
            parts.append(f"{free} for {scope}")
        if merged:
            fill = "EXPORT DATA" if self._needs_export(merged) else free
            why = self._why_merge or (
                "no job can replace a special partition"
                if all(map(is_special, merged))
                else "too many partitions for jobs"
            )
            fill = fill if self.context.crosses else "INSERT"
            parts.append(f"{fill} into staging, then MERGE, billed ({why})")
        return "; ".join(parts)

    @cached_property
    def _why_merge(self) -> str | None:
        if self.policies:
            return "a job would strip its row policies"
        if self.context.crosses:
            return None if self._transport.format else self._transport.why
        if policy_tags(self.source.fields) != policy_tags(self.desired.fields):
            return "a copy job would overwrite its policy tags"
        return None if self.copyable else "BigQuery refused a copy job"

    @cached_property
    def _transport(self) -> transfer.Transport:
        return transfer.choose_format(self.source.fields)

    @property
    def _by_files(self) -> bool:
        return self.context.crosses and bool(self.context.settings.buckets)

    @property
    def _by_cross_region_copy(self) -> bool:
        return self.context.crosses and not self.context.settings.buckets

    @property
    def _by_ingestion(self) -> bool:
        return self.source.partitioning is not None and self.source.partitioning.by_ingestion

    @property
    def _most_changed(self) -> bool:
        return self._most(self.partitions)

    def _most(self, names: Sequence[str]) -> bool:
        by_count = 2 * len(names) > len(self.source.partitions)
        return by_count and 2 * self._size(names) >= self.source.size_bytes

    def _needs_export(self, names: Sequence[str]) -> bool:
        scattered = len(names) > JOBS_PER_TABLE and not self._most(names)
        by_extract = self._transport.format and not self._by_ingestion and not scattered
        return self.context.crosses and not by_extract

    def _folder(self, label: str) -> list[Folder]:
        """One folder in each bucket, in the order that files pass through them."""
        run, leaf = self.context.run, digest(self.source.name, label)
        return [run.folder(b, self.table.parent).child(leaf) for b in self.context.settings.buckets]

    def _ids(self, names: Sequence[str]) -> Sequence[str] | None:
        return names if self.source.partitioning else None

    def _covered(self, names: Sequence[str]) -> Partitions:
        partitions = self.source.partitions
        return partitions if WHOLE in names else {name: partitions[name] for name in names}

    def _size(self, names: Sequence[str]) -> int:
        return sum(partition.size_bytes for partition in self._covered(names).values())

    def _expected(self, names: Sequence[str]) -> Expected:
        rows = sum(partition.rows for partition in self._covered(names).values())
        return Expected(self.source.name, self.source.modified_ms, rows, bool(self.policies))

    def _risk(self, name: str) -> Risk:
        replaces = bool(self.held) if name == WHOLE else name in self.held
        return Risk.OVERWRITE if replaces else Risk.ADD


def _billed(size_bytes: int) -> int:
    return max(size_bytes, MINIMUM_BILLED_BYTES)


def _drop_staging(draft: Draft, staging: ObjectName, first_step: int) -> None:
    users = [step.id for step in draft.steps[first_step:] if not step.tidy]
    draft.tidy(
        f"drop staging {staging.name[-16:]}", actions.DropStaging(staging), "it has served", users
    )
