"""Rows as files in buckets: the steps that write, move, load and remove them, and the moves."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from math import ceil
from typing import Self

from bqsync.errors import BqsyncError
from bqsync.model import actions
from bqsync.model.actions import FileFormat, Piece, Query, Share
from bqsync.model.names import Folder
from bqsync.model.objects import Kind, Partitions
from bqsync.model.partitioning import WHOLE
from bqsync.model.plan import Risk, Step, billed
from bqsync.model.schema import Fields, walk
from bqsync.model.scratch import RunId, digest
from bqsync.planning.builder import PlanBuilder
from bqsync.session.scheduler import Fork, Work, as_work
from bqsync.session.session import Session
from bqsync.sql import transfer
from bqsync.transfer.routes import FileRoute, Move

# Gzip finds a column's name in the row before only if that is this near.
_GZIP_WINDOW_BYTES = 32 * 1024
_GZIP_FILE_BYTES = 100
URIS_PER_LOAD = 10_000


@dataclass(frozen=True, kw_only=True)
class Files:
    """The files of one extract or export. They pass through `folders`, one in each bucket."""

    label: str
    partitions: Sequence[str]
    format: FileFormat
    folders: Sequence[Folder]
    written_by: str


@dataclass(frozen=True)
class FileSteps:
    """Adds the steps that write a move's rows to files, and those that load them."""

    builder: PlanBuilder
    move: Move

    def extract(self, route: FileRoute, purpose: str = "") -> dict[str, Files]:
        """Add an extract job for each partition, and return the files of each."""
        move, extracted = self.move, {}
        for name in route.partitions:
            label = " ".join(filter(None, ("extract", name, purpose)))
            folders = self._folders(label)
            extract = actions.Extract(
                Piece(move.source.name, name),
                folders[0],
                route.format,
                move.sides.source.location,
                move.expected([name]),
                move.size_bytes([name]),
            )
            step = self.builder.add(label, extract, move.reason, Risk.ADD)
            extracted[name] = Files(
                label=label,
                partitions=[name],
                format=route.format,
                folders=folders,
                written_by=step,
            )
        return extracted

    def export(self, names: Sequence[str]) -> Files:
        move, label = self.move, self.move.label("export")
        sql = transfer.export_select(
            move.source.rows_from,
            move.desired.fields,
            move.source.partitioning,
            move.ids(names),
        )
        query = move.context.settings.query(move.sides, move.sides.source.name, sql)
        folders, cost = self._folders(label), billed(move.size_bytes(names))
        if not move.context.runner.starts_jobs:
            # No run id keeps scripts apart, and no SQL moves files to a second bucket.
            folders = [folders[0].child(digest(sql, move.desired.fields, move.source.modified_ms))]
        export = actions.Export(query, folders[0], move.expected(names))
        step = self.builder.add(label, export, move.reason, Risk.ADD, bytes_billed=cost)
        return Files(label=label, partitions=names, format="AVRO", folders=folders, written_by=step)

    def load(
        self,
        files: Sequence[Files],
        into: Piece,
        fields: Fields,
        needs: tuple[str, ...],
        after: tuple[str, ...] = (),
    ) -> str:
        """Add the steps that move, load and remove these files. Return the id of the last load.

        Files that are too much for one load go in shares, and so only into a staging table. One
        share moves while the one before it loads. Only the loads wait for `after`.
        """
        move, builder = self.move, self.builder
        names = [name for each in files for name in each.partitions]
        load = self._load(files, names, into, fields)
        count, size_bytes = move.shares(names), self._bytes(files)
        moves: tuple[str, ...] = ()
        loads: list[str] = []
        for share in (Share(number, count) for number in range(1, count + 1)):
            ready = (*moves, *loads[-2:-1]) or needs
            moves = tuple(self._forward(each, share, ready) for each in files if each.folders[1:])
            loaded = builder.add(
                f"load {_called(share)} of {files[0].label}",
                replace(load, share=share),
                move.reason,
                Risk.ADD,
                needs=(*moves, *loads[-1:]) or needs,
                after=after,
                precondition=None if load.append else move.before_truncating,
                bytes_moved=_part(size_bytes, share),
                undo=() if RunId.of_staging(into.table.name) else (self._undo_load(load),),
            )
            loads.append(loaded)
        for position, each in enumerate(files):
            readers = [*moves[position : position + 1], loads[-1]]
            for number, (folder, reader) in enumerate(zip(each.folders, readers, strict=True), 1):
                label = f"remove files {number} of {each.label}"
                builder.tidy(label, actions.RemoveFiles(folder), "they have been read", [reader])
        return loads[-1]

    def _load(
        self, files: Sequence[Files], names: Sequence[str], into: Piece, fields: Fields
    ) -> actions.Load:
        move, into_staging = self.move, RunId.of_staging(into.table.name) is not None
        together = not into_staging and list(names) != [into.partition]
        return actions.Load(
            folders=tuple(each.folders[-1] for each in files),
            destination=into,
            format=files[0].format,
            fields=fields,
            location=move.location,
            key=move.desired.key,
            expected=move.expected(names),
            creates=None if into_staging else move.creates,
            append=into_staging or together,
            partitions=tuple(names) if together else (),
        )

    def _undo_load(self, load: actions.Load) -> Step:
        """Return the step that empties what a load filled, which had no rows before."""
        move, into = self.move, load.destination
        action: actions.Action = actions.Drop(into, Kind.TABLE)
        if not into.partition and not move.creates:
            ids = load.partitions or None
            sql = transfer.delete_statement(into.table, move.source.partitioning, ids)
            query = Query(sql, move.location, move.desired.key)
            action = actions.ChangeRows(into.table, query, ids or (WHOLE,))
        label = move.label(f"undo load {into.partition}".strip())
        return self.builder.step(label, action, "too few rows arrived", Risk.ADD)

    def _forward(self, files: Files, share: Share, needs: tuple[str, ...]) -> str:
        action = actions.MoveFiles(
            source=files.folders[0],
            destination=files.folders[-1],
            share=share,
            size_bytes=_part(self._bytes([files]), share),
        )
        label = f"move {_called(share)} of {files.label}"
        reason = "the load reads from the destination's bucket"
        return self.builder.add(label, action, reason, Risk.ADD, needs=needs)

    def _bytes(self, files: Sequence[Files]) -> int:
        """Return the bytes to price. Unlike Avro, JSON can be larger than its table."""
        move, names = self.move, [name for each in files for name in each.partitions]
        if files[0].format == "AVRO":
            return move.size_bytes(names)
        return _json_bytes(move.source.fields, move.covered(names))

    def _folders(self, label: str) -> list[Folder]:
        context, dataset = self.move.context, self.move.table.parent
        leaf = digest(self.move.source.name, label)
        return [context.run.folder(b, dataset).child(leaf) for b in context.settings.buckets]


def _called(share: Share) -> str:
    return "files" if share.count == 1 else f"share {share.number}"


def _part(size_bytes: int, share: Share) -> int:
    return size_bytes * share.number // share.count - size_bytes * (share.number - 1) // share.count


def _json_bytes(fields: Fields, partitions: Partitions) -> int:
    """Return what these rows take at most as gzipped JSON, even if their values are random.

    Each column of each row takes a few bytes to refer back to its name. Wide rows spell it out.
    """
    names = [len(field["name"]) + len('"":false,') for _, field in walk(fields)]
    # A DATETIME has more digits than any other value of its size.
    digits = 3 * sum(field["type"] == "DATETIME" for _, field in walk(fields))
    total, growth = 0, _growth(fields)
    for partition in partitions.values():
        row_text = sum(names) + 6 * partition.size_bytes // max(partition.rows, 1)
        per_row = sum(names) if row_text > _GZIP_WINDOW_BYTES else 3 * len(names)
        total += ceil(partition.size_bytes * growth) + partition.rows * (per_row + digits)
        total += sum(names) + _GZIP_FILE_BYTES
    return total


def _growth(fields: Fields) -> float:
    """Return the most bytes of digits and escapes for each byte that BigQuery counts.

    No metadata counts the elements of arrays, so their commas and names are part of this.
    """
    arrays = [field for _, field in walk(fields) if field["mode"] == "REPEATED"]
    members = (member for array in arrays for _, member in walk(array.get("fields", ())))
    growths = (5 if member["type"] == "BOOLEAN" else 3 for member in members)
    return max(growths, default=2 if arrays else 1.5)


@dataclass(frozen=True, slots=True)
class WrittenFiles:
    """What one job wrote, in order and relative to its folder. Only an export counts `rows`."""

    names: tuple[str, ...]
    row_filtered: bool
    rows: int | None

    def share(self, share: actions.Share) -> Self:
        """Return a part of the files. If they are many, it ends where a wildcard does."""
        many = len(self.names) > URIS_PER_LOAD
        groups = [[*names] for _, names in groupby(self.names, _wildcard if many else None)]
        start, end = (len(groups) * n // share.count for n in (share.number - 1, share.number))
        return replace(self, names=tuple(name for group in groups[start:end] for name in group))


def load_uris(files: Mapping[Folder, WrittenFiles]) -> list[str]:
    """Name each file if a load takes that many: it then fails, and writes nothing, if one goes."""
    uris = [f"{folder}{name}" for folder, written in files.items() for name in written.names]
    return uris if len(uris) <= URIS_PER_LOAD else [*dict.fromkeys(map(_wildcard, uris))]


def _wildcard(name: str) -> str:
    """Match the hundred files around this one. BigQuery numbers them, with twelve digits.

    >>> _wildcard("1/part-000000012345.json.gz")
    '1/part-0000000123*'
    """
    folder, _, file = name.rpartition("/")
    return f"{folder}/{file.partition('.')[0][:-2]}*"


class FileMover:
    """Knows the files that this run has `written` to each folder, and moves them on."""

    def __init__(self, session: Session) -> None:
        self._storage, self._jobs = session.connection.storage, session.jobs
        self.written: dict[Folder, WrittenFiles] = {}

    def listed(self, folder: Folder, attempt: str, count: int) -> tuple[str, ...]:
        """Return the names of the `count` files that one attempt of a job wrote."""
        found = self._storage.files(folder.child(attempt))
        if len(found) != count or not found:
            raise BqsyncError(
                f"{folder} holds {len(found)} of the {count} files that were written; check for "
                "a lifecycle rule or a cleaner that deletes files early, and run again"
            )
        return tuple(sorted(name.removeprefix(folder.prefix) for name in found))

    def move(self, action: actions.MoveFiles, on_bytes: Callable[[int], None]) -> Work[None]:
        """`on_bytes` is told of each file's even part of the planned bytes."""
        files = self.written[action.source]
        names = files.share(action.share).names
        parts = [self._move_file(action, name) for name in names]
        yield Fork(parts, lambda: on_bytes(action.size_bytes // len(names)))
        self.written[action.destination] = files

    def remove(self, folder: Folder) -> Work[None]:
        delete = partial(self._storage.delete, folder.bucket)
        for batches in self._storage.batches_to_delete(folder):
            yield Fork([as_work(delete, batch) for batch in batches])

    def _move_file(self, action: actions.MoveFiles, name: str) -> Work[None]:
        token = None
        while token := self._storage.rewrite(
            name, token, source=action.source, destination=action.destination
        ):
            yield from self._jobs.pause()
