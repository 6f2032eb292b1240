"""One file for each kind of object: how it is read, compared, planned, written and rendered.

To add a kind, add a member to `Kind`, and a file here of the same name, in lower case, that has a
`HANDLER`. Its own actions are subclasses of `OwnAction`. `model.py` is a small example.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from bqsync.model.actions import Ddl, Drop, Piece
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind, Object
from bqsync.model.schema import Json
from bqsync.sql.ddl.tables import drop_table

# The layers that call a handler lie below the handlers, so this file must not load them.
if TYPE_CHECKING:
    from bqsync.compare.changes import Changes
    from bqsync.compare.scans import Comparing
    from bqsync.model.matches import Match
    from bqsync.model.source import Source
    from bqsync.planning.builder import PlanBuilder
    from bqsync.planning.context import ObjectSync
    from bqsync.planning.desired import Desired, Translator
    from bqsync.session.session import Session


class Handler:
    """What bqsync does with one kind of object. The defaults suit what tables.list shows."""

    # Whether --table-access copies its IAM grants.
    has_grants = True
    # Whether a run that does not copy this kind lists it anyway, to name what stays behind.
    is_named_if_skipped = False
    # What `verify` cannot prove of it.
    caveat = ""

    def listing(self, session: Session, dataset: DatasetName) -> Iterator[Object]:
        """Yield a dataset's objects of this kind, and of those that share its names."""
        for entry in session.connection.catalog.tables(dataset):
            name = dataset.child(entry["tableReference"]["tableId"])
            yield Object(name, Kind.of_table(entry.get("type", "")), entry)

    def get(self, session: Session, name: ObjectName) -> Json | None:
        """Return the object's whole resource, or None if it does not exist."""
        return session.connection.catalog.table(name)

    def desired(self, translator: Translator, match: Match, source: Source) -> Desired:
        """Return what the copy should be. Raises UnsyncableError if it cannot be carried."""
        raise NotImplementedError

    def compare(self, sync: ObjectSync) -> Comparing[Changes | None]:
        """Compare its rows, if it has any. Raises UnsyncableError if that fails."""
        yield from ()
        return None

    def declare(self, builder: PlanBuilder, sync: ObjectSync) -> None:
        """Add the steps that let objects in a cycle refer to it before it is complete."""

    def plan(self, builder: PlanBuilder, sync: ObjectSync) -> None:
        """Add the steps that create or update it, and set its outcome."""
        raise NotImplementedError

    def differences(self, source: Source, destination: Object, desired: Desired) -> list[str]:
        """Describe, for `verify`, each difference that makes the copy unequal, rows aside."""
        raise NotImplementedError

    def minor_differences(self, destination: Object, desired: Desired) -> str:
        """Name what a sync would still update in a copy that is otherwise equal."""
        return ""

    def why_kept(self, destination: Object) -> str | None:
        """Say why a copy must stay although its source has gone, if it must."""
        return None

    def delete(self, session: Session, piece: Piece) -> None:
        session.connection.catalog.delete_table(piece)

    def drop_sql(self, action: Drop) -> Ddl:
        """Return the SQL that drops it. Raises SqlError if there is none."""
        return drop_table(action.piece.table, action.kind)


@cache
def handler(kind: Kind) -> Handler:
    """Return the handler in the file that has this kind's name."""
    found: Handler = import_module(f"{__name__}.{kind.name.lower()}").HANDLER
    return found
