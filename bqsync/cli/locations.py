"""One command for each location, for pairs that one run cannot cover."""

import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from bqsync.cli.advice import without_flags
from bqsync.config import values
from bqsync.config.spec import Spec
from bqsync.errors import BqsyncError
from bqsync.model.setup import LocationGroup

_SYMPTOM = "lie in different locations"
_REPLACED = (
    *("--src-location", "--dst-location", "--src-project-datasets", "--dst-project-datasets", "--"),
)


def commands_by_location(spec: Spec, arguments: Sequence[str], problems: Iterable[str]) -> str:
    """Return the advice to add to these problems, or "" if locations are not among them."""
    from bqsync import api

    groups: list[LocationGroup] = []
    if any(_SYMPTOM in problem for problem in problems) and not spec.reverse:
        with suppress(BqsyncError):
            groups = api.location_groups(replace(spec, src_location=None))
    if len(groups) < 2:
        return ""
    command, *kept = (
        word
        for word in without_flags(_REPLACED, arguments)
        if word.startswith("-") or {*values.split_list(word)}.isdisjoint(spec.pairs)
    )
    lines = ["Run one command for each location:"]
    for group in groups:
        places = [f"--src-location={group.source}", f"--dst-location={group.destination}"]
        lines.append(shlex.join(["bqsync", command, *map(str, group.patterns), *places, *kept]))
    advice = "\n    ".join(lines)
    if spec.backup_dataset or spec.src_bucket or spec.dst_bucket:
        advice += "\n  Give each its own buckets and backup dataset, or let `bqsync init` do so."
    return advice
