"""The command line that overwrites the objects which a run held, and no others."""

import shlex
from collections.abc import Iterable, Sequence

from bqsync.model.names import ObjectName, Pair
from bqsync.model.plan import EDITED, NOT_OURS, Outcome, State


def overwrite_command(
    arguments: Sequence[str], pairs: Iterable[Pair], outcomes: Iterable[Outcome]
) -> str | None:
    """Return `arguments` with `--allow-overwrite`, and an `--only` for each held object."""
    sources = {pair.destination: pair.source for pair in pairs}
    held = [
        outcome.source or f"{sources[name.parent]}.{name.name}"
        for outcome in outcomes
        if outcome.state is State.REFUSED and outcome.code in (EDITED, NOT_OURS)
        if isinstance(name := outcome.subject.name, ObjectName)
    ]
    kept = [
        word
        for before, word in zip(["", *arguments], arguments, strict=False)
        if "--only" not in (before, word.partition("=")[0])
    ]
    added = ["--allow-overwrite", *(f"--only={name}" for name in held)]
    return shlex.join(["bqsync", *kept, *added]) if held else None
