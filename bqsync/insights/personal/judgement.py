"""Decide a column's kind from its name and the counts of its values. Values decide over names."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from bqsync.insights.personal.words import hints
from bqsync.model.schema import Json, Path

KINDS = (
    *("email", "phone", "name", "address", "birth_date", "card", "iban", "national_id", "ip"),
    "credentials",
)
_DATES = ("DATE", "DATETIME", "TIMESTAMP")
_NUMBERS = ("INTEGER", "NUMERIC", "BIGNUMERIC", "FLOAT")
# Tests that seldom pass by chance, so that one value is enough.
_SURE = {"has_email": "email", "has_credentials": "credentials", "has_personal_key": "free_text"}
_LIKELY = {
    "has_iban": "iban",
    "has_national_id": "national_id",
    "has_phone": "phone",
    "address": "address",
    "has_birth_date": "birth_date",
    "has_ip": "ip",
    "has_name": "name",
}


@dataclass(frozen=True)
class Counts:
    """Of a column's sample: its `different` values, and how many of those pass each test."""

    total: int = 0
    different: int = 0
    years: int = 0
    passed: Mapping[str, int] = field(default_factory=dict)

    def share(self, test: str) -> float:
        return self.passed.get(test, 0) / (self.different or 1)


@dataclass(frozen=True)
class Judgement:
    """A kind, and why. It is `embedded` if the column is free text or JSON that contains it."""

    kind: str
    evidence: str
    share: float | None = None
    embedded: bool = False


def by_name(path: Path, column: Json) -> Judgement | None:
    """Judge a column of which no value was seen."""
    said, kind = hints(path), column["type"]
    if "about" in said or kind in ("BOOLEAN", "TIME", "INTERVAL", "RANGE"):
        return None
    possible = (
        ("birth_date",) if kind in _DATES
        else ("phone", "card", "national_id", "birth_date") if kind in _NUMBERS
        else ("address",) if kind == "GEOGRAPHY"
        else ("email", "ip", *KINDS)
    )  # fmt: skip
    for each in (each for each in possible if each in said):
        if "key" not in said or each in ("phone", "card", "iban", "national_id", "credentials"):
            return Judgement(each, "its name suggests it")
    return None


def by_values(table: str, path: Path, column: Json, counts: Counts) -> Judgement | None:
    """Judge a column with values. A name only lowers the share of them that must match."""
    said = hints(path)
    named = said if "about" not in said else frozenset()
    for kind, test, least, needs_name in _candidates(table, said, column, counts):
        if counts.share(test) >= least and (kind in named or not needs_name):
            evidence = _matches(counts, test) + (", and so does its name" if kind in named else "")
            return Judgement(kind, evidence, counts.share(test))
    return _embedded(said, column, counts)


def _candidates(
    table: str, said: frozenset[str], column: Json, counts: Counts
) -> Iterator[tuple[str, str, float, bool]]:
    """Yield each kind with a test, the share that must pass, and whether the name must agree."""
    share, different, kind = counts.share, counts.different, column["type"]
    if kind == "JSON":
        return
    yield "birth_date", "date", 0.5, True
    is_spread = counts.years >= max(min(15, different // 2), 3) and share("over_35") >= 0.2
    if is_spread and share("adult") >= 0.95 and share("time_of_day") < 0.5 and "event" not in said:
        yield "birth_date", "date", 0.8, False
    if kind in _DATES:
        return
    is_technical = not said.isdisjoint(("key", "measure"))
    yield "email", "email", 0.5, False
    if share("card_shape") >= 0.5 and (different >= 3 or not is_technical):
        yield "card", "has_card", 0.6, False
    if share("iban_shape") >= 0.5:
        yield "iban", "has_iban", 0.5, False
    yield "national_id", "national_id", 0.6, False
    if "version" not in said and share("has_ip") >= 0.3:
        yield "ip", "ip", 0.5, False
    yield "ip", "ip", 0.3, True
    yield "national_id", "id_shape", 0.6, True
    yield "phone", "phone", 0.9 if is_technical else 0.5, False
    if share("text") < 0.5:
        yield "credentials", "has_credentials", 0.5, False
    if different >= 8 and "routing" not in said:
        yield "national_id", "checked_id", 0.95, False
    if different >= 8 and not is_technical and kind != "FLOAT":
        yield "phone", "bare_phone", 0.95, False
    if share("long_text") < 0.5:
        yield "address", "address", 0.4, False
    yield from _names(table, said, counts)
    yield "phone", "phone_shape", 0.6, True
    yield "card", "card_shape", 0.6, True
    yield "iban", "iban_shape", 0.5, True
    yield "iban", "id_shape", 0.6, True
    yield "birth_date", "year", 0.8, True
    if "key" not in said:
        yield "ip", "long_number", 0.6, True
        yield "address", "address_shape", 0.5, True
        if "street" in said:
            yield "address", "words", 0.6, True
    # A few values that repeat are categories, whatever the column is called.
    if different > min(counts.total / 2, 20):
        yield "credentials", "secret_shape", 0.8, True


def _names(
    table: str, said: frozenset[str], counts: Counts
) -> Iterator[tuple[str, str, float, bool]]:
    if counts.share("name_shape") < 0.6:
        return
    is_thing = "thing" in said or ("thing" in hints((table,)) and "people" not in said)
    is_varied = counts.different > min(counts.total / 2, 20)
    if "any name" in said and "thing" not in said and "about" not in said:
        yield "name", "name", 0.5 if is_thing else 0.1, False
        if "people" in hints((table,)) and is_varied and "bare name" in said:
            yield "name", "name_shape", 0.8, False
    if counts.different >= 3:
        yield "name", "name", 0.7 if is_thing else 0.2 if counts.different >= 20 else 0.4, False
    if is_varied and "thing" not in said:
        yield "name", "name_shape", 0.6, True
    yield "name", "name", 0.05, True


def _embedded(said: frozenset[str], column: Json, counts: Counts) -> Judgement | None:
    if column["type"] in (*_DATES, *_NUMBERS):
        return None
    is_text = column["type"] == "JSON" or counts.share("text") >= 0.2
    found = [(test, kind) for test, kind in _SURE.items() if counts.share(test)]
    # A tenth of all long numbers pass a card's checksum.
    if counts.share("has_card") > counts.share("run") * 0.4:
        found.append(("has_card", "card"))
    for test, kind in _LIKELY.items():
        least = 0.02 if kind in ("name", "ip", "address") else 0
        is_excused = (kind == "ip" and "version" in said) or (kind == "name" and "thing" in said)
        if counts.share(test) > (least if is_text else 0.1) and not is_excused:
            found.append((test, kind))
    if not found:
        return None
    test, kind = max(found, key=lambda each: (each[1] != "free_text", counts.share(each[0])))
    return Judgement(kind, _matches(counts, test, "contain one"), counts.share(test), embedded=True)


def _matches(counts: Counts, test: str, verb: str = "fit") -> str:
    return f"{counts.passed.get(test, 0):,} of {counts.different:,} distinct values {verb}"
