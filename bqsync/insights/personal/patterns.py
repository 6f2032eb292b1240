"""The tests that BigQuery runs on each sampled value. Only their counts come back.

Each is a condition over the value `v` and the forms of it that `scan.sql` prepares: `plain` has no
spaces or punctuation, `run` is the first run of 13 to 19 digits, and `account` the first text that
looks like an IBAN, with `account_digits` as its checksum reads it.
"""

import re
from collections.abc import Iterable, Sequence

from bqsync.insights.personal.words import GIVEN_NAMES, SURNAMES
from bqsync.sql.templates import string

_RANGES = {
    "L": "A-Za-z\u00c0-\u1fff\u3040-\ud7a3",
    "Lu": "A-Z\u00c0-\u00de\u0410-\u042f",
    "Ll": "a-z\u00df-\u00ff\u0430-\u044f",
    "Han": "\u4e00-\u9fff",
    "Hangul": "\uac00-\ud7a3",
    "Cyrillic": "\u0400-\u04ff",
}
_EMAIL = r"[\p{L}\d._%+'-]+@(?:[\p{L}\d-]+\.)+\p{L}{2,}"
_NOT_EMAIL = r"(?i)@\dx\.|\.(?:png|jpe?g|gif|svg|webp)$|^git@|\.gserviceaccount\.com$"
_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"(?:{_OCTET}\.){{3}}{_OCTET}"
_IPV6 = (
    r"(?i:(?:[0-9a-f]{1,4}:){7}[0-9a-f]{1,4}|[0-9a-f]{4}(?::[0-9a-f]{1,4})*::[0-9a-f:]*"
    r"|::ffff:[\d.]+)"
)
_INTERNATIONAL = r"\+ ?\(?[1-9](?:[ .()/-]{0,2}\d){8,14}"
_AMERICAN = r"(?:1[ .-])?(?:\(\d{3}\) ?|[2-9]\d\d[ .-])\d{3}[ .-]\d{4}"
_NATIONAL = (
    r"0[1-9](?:[ .-]\d\d){4}|\(?0[1-9]\d{0,3}\)?[ /-]{1,3}\d{3,4}[ -]?\d{3,4}"
    r"|\(\d\d\) ?\d{4,5}-\d{4}|0[1-9]\d{1,2}[ -]\d{2,3}[ -]\d\d[ -]\d\d"
)
_PHONE = (
    rf"{_INTERNATIONAL}|(?:001[ -])?{_AMERICAN}|{_NATIONAL}"
    r"|00[1-9]\d{0,2}(?:[ -]\d{2,8}){2,5}"
    r"|[6-9]\d{4} \d{5}|1[3-9]\d[ -]\d{4}[ -]\d{4}|555-\d{4}"
)
# Without punctuation, only the numbering plans set a phone number apart from any other.
_BARE_PHONE = (
    r"1?[2-9][0-8]\d[2-9]\d{6}|(?:44|0)7\d{9}|(?:49|0)1[5-7]\d{8,9}|(?:33|0)[67]\d{8}"
    r"|(?:61|0)4\d{8}|91[6-9]\d{9}|34[67]\d{8}|393\d{9}|316\d{8}|55\d\d9\d{8}|861[3-9]\d{9}"
)
_SSN = r"(?:00[1-9]|0[1-9]\d|[1-9]\d\d)-\d\d-\d{4}"
_MONTH_DAY = r"(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])"
_NATIONAL_IDS = (
    _SSN,
    r"[A-CEGHJ-PR-TW-Z]{2} ?\d\d ?\d\d ?\d\d ?[A-D]",  # United Kingdom
    r"\d{3}\.\d{3}\.\d{3}-\d\d",  # Brazil
    r"[A-Z]{6}\d\d[A-EHLMPRST]\d\d[A-Z]\d{3}[A-Z]",  # Italy
    r"[A-Z]{4}\d{6}[HM][A-Z]{5}[A-Z\d]\d",  # Mexico
    r"756\.\d{4}\.\d{4}\.\d\d",  # Switzerland
)
_OTHER_IDS = (
    r"\d{3} \d\d \d{4}",
    r"[A-Z]{3}[PCHFT][A-Z]\d{4}[A-Z]|[2-9]\d{3} \d{4} \d{4}",  # India
    r"[STFG]\d{7}[A-Z]",  # Singapore
    rf"(?:19|20)?\d\d{_MONTH_DAY}[-+]\d{{4}}",  # Sweden
    rf"\d\d{_MONTH_DAY}-[1-4]\d{{6}}",  # South Korea
    rf"[1-8]\d{{5}}(?:19|20)\d\d{_MONTH_DAY}\d{{3}}[\dX]",  # China
    r"(?:[0-2]\d|3[01])(?:0[1-9]|1[0-2])\d\d[-A]\d{3}[\dA-Y]",  # Denmark, Finland
    r"[12] \d\d [01]\d \d[\dAB] \d{3} \d{3}(?: \d\d)?",  # France
)
_SECRET = (
    r"\$2[abxy]\$\d\d\$[./\w]{20}|\$argon2|\$[156y]\$[./\w]+\$|pbkdf2[_:-]sha|\bscrypt:"
    r"|\beyJ[\w-]{8,}\.[\w-]{8,}\.|\b(?:AKIA|ASIA)[A-Z\d]{16}|\b[sr]k_(?:live|test)_\w{10}"
    r"|\bsk-[\w-]{20}|\bgh[pousr]_\w{20}|github_pat_|glpat-|\bxox[abprs]-|\bAIza[\w-]{30}|\bya29\."
    r"|PRIVATE KEY-----|://[^\s/:@]+:[^\s/@]+@|\bBearer [\w.~+/-]{16}"
    r'|(?i:(?:password|passwd|pwd|secret|api_?key|access_token)(?:=|"\s*:\s*")[^\s"&*]{4})'
)
_STREET_TYPES = (
    "street|st|avenue|ave|road|rd|lane|ln|drive|dr|boulevard|blvd|way|court|ct|place|pl|terrace"
    "|close|crescent|square|sq|parkway|pkwy|highway|hwy|circle|trail|gardens|grove|row|mews|alley"
)
_STREET_WORDS = (
    "rue|avenue|boulevard|chemin|allée|impasse|calle|avenida|av\\.|paseo|carrer|plaza|via|viale"
    "|piazza|corso|rua|travessa|ul\\.|ulica|jalan|ул\\."
)
_ADDRESS = (
    rf"\b\d{{1,5}}[A-Za-z]?,? (?:[\p{{Lu}}\d][\p{{L}}\d.'-]* ){{1,4}}(?i:{_STREET_TYPES})\b"
    rf"|^\d{{1,5}} (?:[a-z]+ ){{1,2}}(?:street|st|avenue|ave|road|rd|lane)\b"
    r"|\p{L}(?i:stra(?:ß|ss)e|str\.|weg|gasse|platz|allee|straat|laan|gracht|gatan|vägen|vej|gade"
    r"|veien|katu) \d{1,4}|\p{L} (?:Stra(?:ß|ss)e|Str\.|Weg|Allee|Platz) \d"
    rf"|\b\d{{1,4}}(?: bis)?,? (?i:rue|avenue|boulevard|bd|chemin|allée|impasse|quai) \p{{L}}"
    rf"|^(?i:{_STREET_WORDS}) (?:[\p{{L}}.'-]+,? ){{1,5}}\d{{1,4}}\b"
    r"|(?i:\bp\.? ?o\.? box \d|\b(?:apt|suite|flat)\.? \d)|, [A-Z]{2} \d{5}\b|\d丁目|[路街]\d+号"
)
_GIVEN, _FAMILY = "|".join(GIVEN_NAMES), "|".join(SURNAMES)
_OTHER_SCRIPTS = (
    r"^[王李张張刘陈陳杨黄赵吴周徐孙马朱胡郭林]\p{Han}{1,2}$|^(?:佐藤|鈴木|高橋|田中|伊藤|渡辺|山本|中村|小林|加藤)"
    r"|^[김이박최정강조윤장임]\p{Hangul}{2}$|\p{Cyrillic}{2}(?:ов|ев|ова|ева|вич|вна|енко)(?: |$)"
    r"|محمد|أحمد|فاطمة"
)
_ORGANIZATION = (
    r"(?i)\b(?:inc|llc|ltd|gmbh|corp|co|plc|ag|company|group|holdings|industries|partners|sons|bank"
    r"|airport|intl|international|regional|rgnl|municipal|muni|county|field|airlines?|airways"
    r"|university|college|school|hospital|hotel|center|centre|street|avenue|road|station|store"
    r"|systems|services|solutions|labs|foundation|museum|library|the|of|and|for|with|san|saint|fort)\b"
)
_PERSONAL_KEY = (
    r'(?i)"(?:(?:first|last|full|given|family|sur|customer)_?name|dob|birth_?(?:date|day)'
    r"|date_?of_?birth|ssn|passport(?:_?number)?|national_?id|(?:tele)?phone(?:_?number)?|mobile"
    r'|street(?:_?address)?|address_?line_?1)\\?"\s*:\s*(?:\\?"[^"\\]|\d{6})'
)
_DATE = (
    r"(?:19|20)\d\d[-/.]\d\d?[-/.]\d\d?(?:[ T].*)?|\d\d?[-/.]\d\d?[-/.](?:19|20)?\d\d"
    rf"|(?:19|20)\d\d{_MONTH_DAY}"
    r"|(?:\d\d?[ -]\p{L}{3,9}|\p{L}{3,9}\.? \d\d?),?[ -](?:19|20)\d\d"
)
_ISSUED = r"4\d{12}(?:\d{3}){0,2}|(?:5[0-8]|2[2-7]|35)\d{14}|3[47]\d{13}|3[0689]\d{12}|6\d{15,18}"
RUN = r"(?:^|[^\w.-])(\d{13,19}|\d{4}(?:[ -]\d{4}){3}|\d{4}[ -]\d{6}[ -]\d{4,5})(?:$|[^\w-])"
ACCOUNT = r"\b[A-Z]{2}\d\d(?:[A-Z\d]{11,30}|(?: [A-Z\d]{4}){2,7}(?: \d{1,3})?)\b"
YEAR = r"(?:^|\D)((?:19|20)\d\d)(?:\d{4})?(?:\D|$)"


def _has(pattern: str, text: str = "v") -> str:
    return f"REGEXP_CONTAINS({text}, {string(_with_ranges(pattern))})"


def _with_ranges(pattern: str) -> str:
    """Spell each Unicode class as a few ranges, which RE2 compiles many times faster."""

    def spelt(found: re.Match[str]) -> str:
        ranges = re.sub(r"\\p\{(\w+)\}", lambda name: _RANGES[name[1]], found[0])
        return f"[{ranges}]" if found[0].startswith(r"\p") else ranges

    return re.sub(r"\\p\{\w+\}|\\.|\[(?:\\.|[^\]])+\]", spelt, pattern)


def _is(pattern: str, text: str = "v") -> str:
    return _has(f"^(?:{pattern})$", text)


def _digit(text: str, at: int, order: str = "0123456789") -> str:
    return f"(STRPOS('{order}', SUBSTR({text}, {at}, 1)) - 1)"


def _weighted(weights: Iterable[int], modulus: int) -> str:
    terms = (f"{weight} * {_digit('plain', at)}" for at, weight in enumerate(weights, 1))
    return f"MOD({' + '.join(terms)}, {modulus})"


def _luhn(text: str, length: int) -> str:
    # A digit's place in the second text is the sum of the digits of its double.
    orders = ("0123456789", "0516273849")
    terms = (_digit(text, at, orders[(length - at) % 2]) for at in range(1, length + 1))
    return f"MOD({' + '.join(terms)}, 10) = 0"


def _mod_97(text: str) -> str:
    """Return the remainder of a number of 72 digits, which is too long for any numeric type."""
    terms = (
        f"SAFE_CAST(SUBSTR({text}, {65 - 8 * at}, 8) AS INT64) * {pow(10, 8 * at, 97)}"
        for at in range(9)
    )
    return f"MOD({' + '.join(terms)}, 97)"


def _all(first: str, *others: str) -> str:
    """Unlike AND, IF is sure to skip the later tests, which cost more."""
    return f"IF({first}, {_all(*others)}, FALSE)" if others else first


def _any(conditions: Sequence[str]) -> str:
    return " OR ".join(f"({condition})" for condition in conditions)


_NAME_SHAPE = _all(
    _is(r"\p{L}[\p{L}.'-]*(?:,? \p{L}[\p{L}.'-]*){0,4}"),
    f"NOT {_has(_ORGANIZATION)}",
)
_FIRST_EMAIL = f"COALESCE(REGEXP_EXTRACT(v, {string(_with_ranges(_EMAIL))}), v)"
_SPANISH_NUMBER = "SAFE_CAST(TRANSLATE(SUBSTR(plain, 1, 8), 'XYZ', '012') AS INT64)"

TESTS = {
    "email": _all(_is(f"(?:mailto:)?{_EMAIL}"), f"NOT {_has(_NOT_EMAIL)}"),
    "has_email": _all(
        _has(rf"{_EMAIL}|\w%40[\w-]+\.\w\w"),
        f"NOT {_has(_NOT_EMAIL, _FIRST_EMAIL)}",
    ),
    "phone": _is(rf"(?:tel:)?(?:{_PHONE})(?: ?(?:x|ext\.?) ?\d{{1,5}})?"),
    "has_phone": _has(
        rf"(?:^|[\s\"(:=,])(?:{_INTERNATIONAL}|{_AMERICAN}|{_NATIONAL})(?:$|[\s\",;)]|\.(?:\s|$))"
        r"|(?i:\b(?:call|phone|tel|mobile|cell)\b)\D{1,12}\d{9,12}\b"
    ),
    "bare_phone": _is(rf"(?:{_BARE_PHONE})(?:\.0)?"),
    "phone_shape": _all(_is(r"\+?\d{7,15}(?:x\d+)?", "plain"), f"NOT {_is(_DATE)}"),
    "run": "run IS NOT NULL",
    "has_card": _all(_is(_ISSUED, "run"), _luhn("LPAD(run, 19, '0')", 19)),
    "card_shape": _is(r"\d{13,19}", "plain"),
    "has_iban": _all("account IS NOT NULL", f"{_mod_97('account_digits')} = 1"),
    "iban_shape": _is(r"[A-Z]{2}\d\d[A-Z\d]{11,30}", "plain"),
    "national_id": _any(
        [
            _is("|".join((*_NATIONAL_IDS, *_OTHER_IDS))),
            _all(
                _is(r"[\dXYZ]\d{7}[A-Z]", "plain"),
                f"STRPOS('TRWAGMYFPDXBNJZSQVHLCKE', SUBSTR(plain, 9))"
                f" = MOD({_SPANISH_NUMBER}, 23) + 1",
            ),
        ]
    ),
    "has_national_id": _has(rf"(?:^|[^\w-])(?:{'|'.join(_NATIONAL_IDS)})(?:$|[^\w-])"),
    # About one number in ten passes each of these by chance.
    "checked_id": _any(
        [
            _all(_is(r"\d{9}", "plain"), _luhn("plain", 9)),  # Canada
            _all(_is(r"\d{9}", "plain"), f"{_weighted([*range(9, 1, -1), 10], 11)} = 0"),  # BSN
            _all(_is(r"\d{11}", "plain"), f"{_weighted([1, 3, 7, 9] * 2 + [1, 3, 1], 10)} = 0"),
            _all(  # CPF
                _is(r"\d{11}", "plain"),
                f"MOD({_weighted(range(110, 10, -10), 11)}, 10) = {_digit('plain', 11)}",
            ),
            _all(_is(rf"\d\d{_MONTH_DAY}\d{{7}}", "plain"), _luhn("plain", 13)),  # South Africa
        ]
    ),
    "id_shape": _all(_is(r"[A-Z\d]{6,20}", "plain"), _has(r"\d{4}", "plain"), f"NOT {_is(_DATE)}"),
    "ip": _is(rf"(?:{_IPV4}(?::\d+)?|{_IPV6})(?:/32)?(?:, ?{_IPV4})*"),
    # A version number such as 1.2.3.4 has small parts.
    "has_ip": _has(
        rf"(?:^|[^\w./]|//)(?:(?:1\d\d|2[0-4]\d|10)\.{_OCTET}\.{_OCTET}\.[1-9]\d?\d?"
        rf"|[1-9]\d\.(?:\d\d\d?\.{_OCTET}|{_OCTET}\.\d\d\d)\.{_OCTET}|{_IPV6})(?:$|[^\w.]|\.\s)"
    ),
    "has_credentials": _has(_SECRET),
    "secret_shape": _all(_is(r"\S{3,}"), f"NOT {_is(_DATE)}"),
    "address": _has(_ADDRESS),
    "address_shape": _all(_has(r"\p{L}{2}"), _has(r"\s|\p{Han}"), _has(r"\d")),
    "words": _has(r"\p{L}{3}"),
    "name_shape": _NAME_SHAPE,
    "name": _all(
        _NAME_SHAPE,
        _has(
            rf"^(?:(?:mrs?|ms|dr|herr|frau|prof|sra?)\.? |(?:{_GIVEN}|{_FAMILY})(?:$|[ ,-]))"
            rf"|[ -](?:{_FAMILY})(?:$|[ -])|, (?:{_GIVEN})\b|{_OTHER_SCRIPTS}"
            r"|\p{L}{3}(?:ez|sson|sen|ski|ska|wicz|czyk|mann|escu|poulos|vić|oğlu)(?:$|[ -])",
            "LOWER(v)",
        ),
    ),
    "has_name": _has(
        rf"\b(?:{'|'.join(map(str.title, GIVEN_NAMES))}) (?:{'|'.join(map(str.title, SURNAMES))})\b"
        r"|\b(?:Mrs?|Ms)\.? \p{Lu}\p{Ll}|(?i:\bmy name is) \p{Lu}"
    ),
    "has_personal_key": _has(_PERSONAL_KEY),
    "has_birth_date": _has(r"(?i)\b(?:dob|born(?: on)?|date of birth|birthday)\b\W{1,4}(?:is )?\d"),
    "text": _has(r"^[\[{]|(?:\S+\s+){3}\S"),
    "long_text": _has(r"^[\[{]|(?:\S+\s+){11}\S|(?:\b\p{Ll}+ ){4}"),
    "long_number": _is(r"-?\d{8,10}"),
    "date": _is(_DATE),
    "year": _is(r"(?:19|20)\d\d"),
    "adult": "this_year - year BETWEEN 12 AND 105",
    "over_35": "this_year - year BETWEEN 35 AND 105",
    "time_of_day": _all(_has(r"\d\d:\d\d"), f"NOT {_has('00:00:00')}"),
}
