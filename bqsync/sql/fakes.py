"""SQL that makes a realistic value, such as an email address, from a salted digest.

No result depends on the column's width unless it is cut to fit, so equal values stay equal.
"""

from collections.abc import Callable

# Gives the SQL of the salted SHA-256 of some text, in lower case.
Digest = Callable[[str], str]

_FIRST_NAMES = (
    "Ada Alan Amir Ana Ben Cara Chen Dan Dev Eli Emma Eva Finn Gus Hana Ian "
    "Ivy Jon Kai Lea Leo Lin Max Mia Nia Noor Omar Raj Sam Tess Uma Zoe"
)
_LAST_NAMES = (
    "Adams Baker Berg Chan Clark Costa Cruz Davis Diaz Evans Ford Gray Gupta Hall Ito Jones "
    "Khan Kim Lopez Meyer Moore Novak Okoro Park Patel Reed Rossi Sato Silva Smith Wong Young"
)
_STREETS = "Ash Bay Birch Cedar Elm Fern Glen Hill Lake Maple Mill Oak Park Pine River Rose"


def email(text: str, digest: Digest) -> str:
    """Return an address at example.com, of 20 characters or as long as the text, up to 32."""
    length = f"LEAST(GREATEST(LENGTH({text}) - 12, 8), 20)"
    return f"CONCAT(SUBSTR(LOWER(TO_BASE32({digest(text)})), 1, {length}), '@example.com')"


def phone(text: str, digest: Digest) -> str:
    """Return a number from 555-0100 to 555-0199, which North America keeps for fiction."""
    area, line = _below(digest(text), 800), _below(digest(text), 100, 1)
    country = f"IF(LENGTH({text}) < 12, '', '+1')"
    return f"CONCAT({country}, CAST(200 + {area} AS STRING), '555', {_padded(f'100 + {line}', 4)})"


def name(text: str, digest: Digest) -> str:
    """Return a first name, and a last name too if the text has a space."""
    first, last = _one_of(_FIRST_NAMES, digest(text), 0), _one_of(_LAST_NAMES, digest(text), 1)
    return f"CONCAT({first}, IF(STRPOS({text}, ' ') > 0, CONCAT(' ', {last}), ''))"


def address(text: str, digest: Digest) -> str:
    number = f"CAST(1 + {_below(digest(text), 9999)} AS STRING)"
    street, kind = _one_of(_STREETS, digest(text), 1), _one_of("St Rd Ave Way", digest(text), 2)
    return f"CONCAT({number}, ' ', {street}, ' ', {kind})"


def card(text: str, digest: Digest) -> str:
    """Return 16 digits that pass the Luhn check. No issuer's numbers start with 0000."""
    digit = "CAST(SUBSTR(_card, _at, 1) AS INT64)"
    weighted = f"IF(MOD(_at, 2) = 0, {digit}, MOD(2 * {digit}, 10) + DIV({digit}, 5))"
    check = f"CAST(MOD(9 * SUM({weighted}), 10) AS STRING)"
    rows = f"UNNEST([{_padded(_below(digest(text), 10**11), 15)}]) AS _card"
    places = "UNNEST(GENERATE_ARRAY(1, 15)) AS _at"
    return f"(SELECT CONCAT(MIN(_card), {check}) FROM {rows} CROSS JOIN {places})"


def ip(text: str, digest: Digest) -> str:
    """Return an address in the reserved 240.0.0.0/4, or for IPv6 in 2001:db8::/32."""
    octets = [f"240 + {_below(digest(text), 15)}"]
    octets += (_below(digest(text), 256, part) for part in (1, 2, 3))
    four = ", '.', ".join(f"CAST({octet} AS STRING)" for octet in octets)
    groups = ", ':', ".join(f"SUBSTR(TO_HEX({digest(text)}), {at}, 4)" for at in (1, 5, 9))
    six = f"SUBSTR(CONCAT('2001:db8::', {groups}), 1, IF(LENGTH({text}) < 24, 14, 24))"
    return f"IF(STRPOS({text}, ':') > 0, {six}, CONCAT({four}))"


def digits(text: str, digest: Digest) -> str:
    """Return the text with other digits and letters. No two ASCII texts give the same result.

    Each character is rotated by a hash of those before it, and then by a hash of those after it.
    """
    before = _rotated(text, digest(f"SUBSTR({text}, 1, _at)"), 0)
    after = _rotated("_half", digest("SUBSTR(_half, _at + 2)"), 1)
    return f"IF({text} IS NULL, NULL, (SELECT {after} FROM UNNEST([{before}]) AS _half))"


def shifted(value: str, kind: str, digest: str, days: int) -> str:
    """Return a date or time moved by 1 to `days` days either way, or a TIME by up to 12 hours."""
    most, unit = (43_199, "SECOND") if kind == "TIME" else (days, "DAY")
    size, sign = f"(1 + {_below(digest, most)})", f"(2 * {_below(digest, 2, 1)} - 1)"
    if kind != "TIME":
        # Dates such as 9999-12-31 stand for "never", and can move only one way.
        late, early = f"{value} > {kind} '9899-01-01'", f"{value} < {kind} '0102-01-01'"
        sign = f"IF({late}, -1, IF({early}, 1, {sign}))"
    return f"{kind}_ADD({value}, INTERVAL {size} * {sign} {unit})"


def _rotated(text: str, digest: str, part: int) -> str:
    def within(first: int, count: int) -> str:
        return f"{first} + MOD(_code - {first} + {_below(digest, count, part)}, {count})"

    code = (
        f"CASE WHEN _code BETWEEN 48 AND 57 THEN {within(48, 10)} "
        f"WHEN _code BETWEEN 65 AND 90 THEN {within(65, 26)} "
        # Latin-1's signs and Unicode's general punctuation stay too.
        "WHEN _code < 97 OR _code BETWEEN 123 AND 191 OR _code BETWEEN 8192 AND 8303 THEN _code "
        f"ELSE {within(97, 26)} END"
    )
    codes = f"UNNEST(TO_CODE_POINTS({text})) AS _code WITH OFFSET AS _at"
    return f"CODE_POINTS_TO_STRING(ARRAY(SELECT {code} FROM {codes} ORDER BY _at))"


def _below(digest: str, limit: int, part: int = 0) -> str:
    """Return a number from 0 to `limit` - 1. The four parts of a digest are independent."""
    return f"ABS(MOD(FARM_FINGERPRINT(SUBSTR({digest}, {8 * part + 1}, 8)), {limit}))"


def _one_of(words: str, digest: str, part: int) -> str:
    return f"SPLIT('{words}', ' ')[SAFE_OFFSET({_below(digest, len(words.split()), part)})]"


def _padded(number: str, length: int) -> str:
    return f"LPAD(CAST({number} AS STRING), {length}, '0')"
