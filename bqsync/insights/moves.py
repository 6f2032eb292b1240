"""The pairs that `impact` is asked about, read as a sync reads them."""

import re
from collections.abc import Sequence
from dataclasses import replace

from bqsync.errors import PreflightError, ServiceError, UsageError
from bqsync.gcp.connection import Connection
from bqsync.insights.sources.readings import explain
from bqsync.model.names import DatasetName, Pair, same_location


def parse_moves(texts: Sequence[str]) -> list[Pair]:
    """Raises UsageError. A pair may still hold a `*`."""
    if not texts:
        raise UsageError("name a move, as SOURCE=DESTINATION, or a --target that has pairs")
    pairs = [Pair.parse(text, pattern=True) for text in texts]
    for pair in pairs:
        if pair.source == pair.destination:
            raise UsageError(f"{pair.source} is its own destination; name another dataset")
        if {end.dataset.count("*") for end in (pair.source, pair.destination)} not in ({0}, {1}):
            raise UsageError(f"{pair} needs one * on each side, or none")
    return pairs


def expand(pair: Pair, connection: Connection, location: str | None) -> list[Pair]:
    """Give a pair for each dataset that a `*` matches. Raises PreflightError if there is none."""
    if "*" not in pair.source.dataset:
        return [pair]
    try:
        listed = list(connection.catalog.datasets(pair.source.project))
    except ServiceError as error:
        raise PreflightError(explain(pair.source, error, "bigquery.datasets.get")) from error
    pattern, new = re.compile(pair.source.dataset.replace("*", "(.*)")), pair.destination
    found = {
        name: replace(new, dataset=new.dataset.replace("*", match[1]))
        for entry in listed
        if not location or same_location(entry["location"], location)
        if (match := pattern.fullmatch((name := DatasetName.of(entry["datasetReference"])).dataset))
    }
    # Within one project, the copies match the pattern too.
    if sources := sorted(found.keys() - found.values()):
        return [Pair(source=name, destination=found[name]) for name in sources]
    raise PreflightError(f"no dataset matches {pair.source}; check the pattern")
