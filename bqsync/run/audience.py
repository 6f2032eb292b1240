"""Find out who the caller is and which buckets are public, in the runs that need to know."""

from collections.abc import Sequence
from dataclasses import replace

from bqsync.errors import Failure, ServiceError
from bqsync.model.actions import Query
from bqsync.model.matches import match_objects
from bqsync.model.objects import Inventory, Kind, Sides
from bqsync.planning.access import PUBLIC, depends_on_caller
from bqsync.planning.grants import GrantDifference
from bqsync.run.session import Session
from bqsync.sql.probes import caller_query


def with_caller(session: Session, all_sides: Sequence[Sides]) -> tuple[Sides, ...]:
    """Name the caller in each destination that is to be created, or may lose a grant."""
    settings, caller = session.settings, session.connection.account

    def named(sides: Sides) -> Sides:
        nonlocal caller
        dataset, matches = (
            sides.destination,
            match_objects(sides) if settings.spec.table_access else (),
        )
        revokes = any(
            match.source and GrantDifference.of(settings, match).extra for match in matches
        )
        if sides.problem or not (revokes or depends_on_caller(settings, sides)):
            return sides
        key = dataset.default_key or settings.destination_query_key
        asking = session.jobs.metadata(
            dataset.name, Query(caller_query(), dataset.location, key_on_demand=key)
        )
        try:
            caller = caller or session.scheduler.complete(asking)[0]["email"]
        except ServiceError as error:
            problem = f"its access list depends on who the caller is, and asking failed: {error}"
            return replace(sides, destination=replace(dataset, problem=problem))
        return replace(sides, destination=replace(dataset, caller=caller))

    return tuple(map(named, all_sides))


def with_public_buckets(session: Session, inventory: Inventory) -> Inventory:
    """Of the buckets that may be public, leave those that are, if any table may use them."""
    sources = (found for sides in inventory.sides for found in sides.source.objects)
    may_move = any(found.kind is Kind.TABLE and found.partitions for found in sources)
    asks = may_move and not session.settings.spec.allow_public_access
    public, warnings = set[str](), list[str]()
    for bucket in sorted(inventory.public_buckets) if asks else ():
        try:
            if not session.connection.storage.members(bucket).isdisjoint(PUBLIC):
                public.add(bucket)
        except ServiceError as error:
            if error.failure not in (Failure.DENIED, Failure.NOT_FOUND):
                raise
            warnings.append(
                f"whether gs://{bucket} is public was not checked; enforce its public access "
                "prevention, or grant storage.buckets.getIamPolicy"
            )
    return replace(
        inventory, public_buckets=frozenset(public), warnings=(*inventory.warnings, *warnings)
    )
