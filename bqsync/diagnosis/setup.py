"""Look at the datasets of some pairs, to find what a config file for them needs."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from bqsync.config.settings import Settings
from bqsync.errors import PreflightError, SqlError
from bqsync.model.locations import moved_uri
from bqsync.model.names import DatasetName, Pair, same_location
from bqsync.model.objects import Object, Sides
from bqsync.model.schema import policy_tags
from bqsync.model.setup import LocationGroup, Setup
from bqsync.session.session import Session
from bqsync.sql.rewrite import rewrite_sql


def location_groups(session: Session) -> list[LocationGroup]:
    """Group the pairs by location. By default a missing destination goes where its source is."""
    settings, catalog = session.settings, session.connection.catalog
    names = [name for pair in settings.pairs for name in (pair.source, pair.destination)]
    found = dict(zip(names, session.scheduler.map(catalog.dataset, names), strict=True))
    locations = {name: _spelt(each["location"]) for name, each in found.items() if each}
    if absent := [pair.source for pair in settings.pairs if pair.source not in locations]:
        raise PreflightError(*(f"the source {n} does not exist; check its name" for n in absent))
    grouped: dict[tuple[str, str], list[Pair]] = {}
    for pair in settings.pairs:
        source = locations[pair.source]
        destination = locations.get(pair.destination) or _spelt(settings.dst_location or source)
        grouped.setdefault((source, destination), []).append(pair)
    sources = [source for source, _ in grouped]
    return [
        LocationGroup(
            source=source,
            destination=destination,
            pairs=tuple(pairs),
            patterns=_as_written(settings.patterns if sources.count(source) == 1 else (), pairs),
            missing=tuple(p.destination for p in pairs if p.destination not in locations),
        )
        for (source, destination), pairs in sorted(grouped.items())
    ]


def setup_of(session: Session, group: LocationGroup) -> Setup:
    crosses = not same_location(group.source, group.destination)
    existing = [p.destination for p in group.pairs if p.destination not in group.missing]
    return Setup(
        group=group,
        needs_buckets=session.settings.copy_data and (crosses or session.settings.two_identities),
        occupied=tuple(name for name in existing if any(session.connection.catalog.tables(name))),
    )


def with_mappings(setup: Setup, settings: Settings, all_sides: Sequence[Sides]) -> Setup:
    """Add what the sources use that is bound to their location, and that is not mapped yet."""
    objects = [each for sides in all_sides for each in sides.source.objects]
    keys = [*(each.key for each in objects), *(sides.source.default_key for sides in all_sides)]
    tags = (tag for each in objects for tag in policy_tags(each.fields).values())
    external = [each.resource.get("externalDataConfiguration", {}) for each in objects]
    uris = (uri for each in external for uri in each.get("sourceUris", ()))
    unmoved = (uri for uri in uris if uri.startswith("gs://") and not moved_uri(uri, settings.uris))
    read = (str(name) for each in objects for name in _datasets_read(each))
    return replace(
        setup,
        kms_keys=_others(keys, settings.kms_keys),
        policy_tags=() if settings.on_unmapped_tag else _others(tags, settings.policy_tags),
        connections=_others((each.get("connectionId") for each in external), settings.connections),
        uris=_others((f"gs://{uri.split('/')[2]}/" for uri in unmoved), ()),
        refs=_others(read, map(str, settings.mapping)),
    )


def _spelt(location: str) -> str:
    """Spell a location as Google does: US, but europe-west1."""
    return location.lower() if "-" in location else location.upper()


def _as_written(patterns: Sequence[Pair], pairs: Iterable[Pair]) -> tuple[Pair, ...]:
    def written(pair: Pair) -> Pair:
        stars = (each for each in patterns if each.is_pattern)
        return next((p for p in stars if p.destination_of(pair.source) == pair.destination), pair)

    return tuple(dict.fromkeys(map(written, pairs)))


def _others(used: Iterable[str | None], mapped: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({*filter(None, used)} - {*mapped}))


def _datasets_read(found: Object) -> Iterator[DatasetName]:
    view = found.resource.get("view") or found.resource.get("materializedView") or {}
    project = found.name.project
    # A plan reports the SQL that cannot be read.
    with suppress(SqlError):
        sql = view.get("query") or ""
        rewrite = rewrite_sql(sql, {}, source_project=project, destination_project=project)
        yield from (reference.source.parent for reference in rewrite.references)
