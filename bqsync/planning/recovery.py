"""Decide whether a plan moves a copy's recovery point forward."""

import sys

from bqsync.config.settings import Settings
from bqsync.model.ledger import Record
from bqsync.model.objects import Kind
from bqsync.model.plan import PartitionState
from bqsync.planning.builder import ObjectPlan

_LEFT_BEHIND = {PartitionState.DEFERRED, PartitionState.FAILED}


def recovery_limit_ms(settings: Settings, plan: ObjectPlan, record: Record) -> int:
    """Return the latest recovery point that the plan can give, or 0 if it leaves changes behind."""
    source, outcome = plan.match and plan.match.source, plan.outcome
    if not source or settings.is_restore or outcome.state.is_fault or record.behind:
        return 0
    lacks_rows = source.kind is Kind.TABLE and not settings.copy_data
    if lacks_rows or not _LEFT_BEHIND.isdisjoint(outcome.partitions.values()):
        return 0
    if source.streaming:
        return int(source.resource["streamingBuffer"].get("oldestEntryTime", 0))
    return sys.maxsize
