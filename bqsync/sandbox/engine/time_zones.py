"""The default time zone of a query, which applies wherever its SQL names none."""

from collections.abc import Sequence
from contextvars import ContextVar
from datetime import datetime

from bqsync.sandbox.engine.value import SqlValue, constant
from bqsync.sandbox.warehouse.types import STRING
from bqsync.sandbox.warehouse.values import format_clock, parse_zone

# Empty for UTC. Read it while compiling, since compiled functions outlive their query.
default_zone: ContextVar[str] = ContextVar("default_zone", default="")

# For each function, the kinds of the arguments after which a time zone may follow.
_ZONE_FOLLOWS: dict[str, list[tuple[str, ...]]] = {
    **{name: [("TIMESTAMP",)] for name in ("DATE", "DATETIME", "TIME", "STRING")},
    "TIMESTAMP": [("STRING",), ("DATE",), ("DATETIME",)],
    "PARSE_TIMESTAMP": [("STRING", "STRING")],
    **{
        name: [kinds]
        for family in ("DATE", "DATETIME", "TIMESTAMP")
        for name, kinds in (
            (f"{family}_TRUNC", ("TIMESTAMP", "STRING")),
            (f"FORMAT_{family}", ("STRING", "TIMESTAMP")),
        )
    },
}


def with_default_zone(function: str, arguments: Sequence[SqlValue]) -> Sequence[SqlValue]:
    """Add the default zone to a call that takes a zone and names none."""
    zone, kinds = default_zone.get(), tuple(argument.kind for argument in arguments)
    lacks_zone = zone and kinds in _ZONE_FOLLOWS.get(function, ())
    return [*arguments, constant(STRING, zone)] if lacks_zone else arguments


def format_instant(instant: datetime, zone: str = "") -> str:
    local = instant.astimezone(parse_zone(zone))
    offset = local.strftime("%z")
    return f"{local.date()} {format_clock(local)}{offset[:3]}:{offset[3:5]}".removesuffix(":00")
