"""Say when the partitions of a proof were checked."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from bqsync.model.proof import ObjectProof
from bqsync.model.words import counted, listed

_NAMES_SHOWN = 8


def check_times(checked: ObjectProof) -> Iterator[str]:
    """Yield a line for each time, if an earlier run checked any of the partitions."""
    if not any(partition.is_reused for partition in checked.partitions):
        return
    by_time: dict[datetime, list[str]] = defaultdict(list)
    for partition in checked.partitions:
        if partition.checked:
            by_time[partition.checked].append(partition.id)
    for time, ids in sorted(by_time.items()):
        what = f"{counted(len(ids), 'partition')} ({listed(ids, _NAMES_SHOWN)})"
        yield f"Checked {time:%Y-%m-%d %H:%M:%S} UTC: {what if any(ids) else 'all rows'}"
