"""The keys that every JSON document starts with, and the values that several documents hold."""

import math
from collections.abc import Iterable
from datetime import datetime

from bqsync.model.names import Pair
from bqsync.model.plan import Cost, Loss
from bqsync.model.schema import Json
from bqsync.model.times import time_text
from bqsync.version import __version__

FORMAT_VERSION = 1


def envelope(command: str, *, ok: bool) -> Json:
    return {"version": FORMAT_VERSION, "bqsync_version": __version__, "command": command, "ok": ok}


def cost_fields(cost: Cost) -> Json:
    return {
        "jobs": cost.jobs,
        "bytes_scanned": cost.bytes_scanned,
        "bytes_billed": cost.bytes_billed,
        "bytes_moved": cost.bytes_moved,
        "dollars": round(cost.dollars, 6),
    }


def pair_fields(pairs: Iterable[Pair]) -> list[Json]:
    return [{"source": str(pair.source), "destination": str(pair.destination)} for pair in pairs]


def loss_fields(loss: Loss) -> Json:
    return {
        "rows": loss.rows,
        "partitions": loss.partitions,
        "objects": loss.objects,
        "edits": loss.edits,
    }


def iso_time(time: datetime | None) -> str | None:
    return time_text(time) if time else None


def finite(number: float | None) -> float | None:
    """JSON has no NaN and no infinity."""
    return number if number is not None and math.isfinite(number) else None
