"""The model-labelled columns on which the scan's patterns and thresholds were tuned."""

import json
import random

from faker import Faker

Faker.seed(1)
r = random.Random(1)
us, gb, de, fr, es, br, it, nl, pl, ind, jp, se = map(
    Faker,
    "en_US en_GB de_DE fr_FR es_ES pt_BR it_IT nl_NL pl_PL en_IN ja_JP sv_SE".split(),  # noqa: SIM905
)
S, N = "STRING", "INT64"


def of(make):
    return lambda _: make()


def among(*texts):
    return lambda _: r.choice(texts)


def born(_):
    return us.date_between("-80y", "-18y")


def sometimes(make, share=0.1):
    return lambda _: f"{us.sentence()} {make() if r.random() < share else ''} {us.sentence()}"


TABLES = {
    "misnamed": [
        ("sku", S, "email", of(us.email)),
        ("c1", S, "phone", of(us.phone_number)),
        ("c2", S, "phone", of(gb.phone_number)),
        ("c3", S, "phone", of(de.phone_number)),
        ("c4", S, "phone", of(fr.phone_number)),
        ("c5", S, "phone", of(br.phone_number)),
        ("c6", N, "phone", lambda _: int(f"1{r.choice((212, 415))}{r.randint(2000000, 9999999)}")),
        ("c7", S, "name", of(us.name)),
        ("c8", S, "name", of(us.first_name)),
        ("c9", S, "name", of(us.last_name)),
        ("d1", S, "name", of(de.name)),
        ("d2", S, "name", of(es.name)),
        ("d3", S, "name", of(fr.name)),
        ("d4", S, "name", of(jp.name)),
        ("d5", S, "name", of(ind.name)),
        ("e1", S, "address", of(us.street_address)),
        ("e2", S, "address", of(de.street_address)),
        ("e3", S, "address", of(fr.street_address)),
        ("e4", S, "address", of(gb.address)),
        ("e5", S, "address", of(es.street_address)),
        ("f1", "DATE", "birth_date", lambda n: str(born(n))),
        ("f2", S, "birth_date", lambda n: f"{born(n):%d/%m/%Y}"),
        ("f3", N, "birth_date", lambda n: int(f"{born(n):%Y%m%d}")),
        ("order_ref", S, "card", of(us.credit_card_number)),
        ("batch", N, "card", lambda _: int(us.credit_card_number("visa16"))),
        ("g1", S, "iban", of(de.iban)),
        ("g2", S, "iban", of(gb.iban)),
        ("h1", S, "national_id", of(us.ssn)),
        ("h2", S, "national_id", of(es.nif)),
        ("h3", S, "national_id", of(br.cpf)),
        ("h4", S, "national_id", of(it.ssn)),
        ("h5", S, "national_id", of(nl.ssn)),
        ("h6", S, "national_id", of(pl.pesel)),
        ("h7", S, "national_id", of(se.ssn)),
        ("origin", S, "ip", of(us.ipv4)),
        ("node", S, "ip", of(us.ipv6)),
        ("blob", S, "credentials", lambda _: "$2b$12$" + us.bothify("?#" * 26)),
        ("notes", S, "email", sometimes(us.email)),
        ("memo", S, "phone", sometimes(us.basic_phone_number)),
        ("remark", S, "card", sometimes(lambda: us.credit_card_number("visa16"))),
        ("log", S, "name", sometimes(us.name, 0.5)),
        ("payload", "JSON", "email", lambda n: json.dumps({"n": n, "to": [us.email()]})),
        ("tags", "STRING[]", "email", lambda _: [us.word(), us.email()]),
        ("meta.x", S, "phone", of(gb.cellphone_number)),
    ],
    "customers": [
        ("name", S, "name", of(pl.name)),
        ("lastName", S, "name", of(nl.last_name)),
        ("mobile", N, "phone", lambda _: r.randint(10**8, 10**9)),
        ("ssn", N, "national_id", lambda _: int(us.ssn().replace("-", ""))),
        ("dob", "DATE", "birth_date", lambda n: str(born(n))),
        ("password", S, "credentials", of(us.password)),
        ("api_key", S, "credentials", of(us.sha1)),
        ("address.line1", S, "address", of(pl.street_address)),
        ("address.country", S, None, of(us.country)),
        ("id", N, None, lambda n: 4_000_200_000 + n),
        ("email_verified", "BOOL", None, lambda n: n % 2 == 0),
        ("email", S, None, among("opted in", "opted out")),
        ("phone", S, None, among("iPhone 15", "Pixel 8", "Galaxy S24")),
        ("device_address", S, None, of(us.mac_address)),
        ("ip", S, None, among("patent", "trademark")),
        ("card_type", S, None, of(us.credit_card_provider)),
        ("password_changed_at", "TIMESTAMP", None, lambda _: str(us.date_time_this_year())),
        ("token_count", N, None, lambda _: r.randint(1, 9000)),
        ("created", "DATE", None, lambda _: str(us.date_this_decade())),
        ("segment", S, None, among("Consumer", "Corporate", "Home Office")),
        ("job", S, None, of(us.job)),
    ],
    "products": [
        ("name", S, None, of(us.catch_phrase)),
        ("supplier", S, None, of(us.company)),
        ("x1", S, None, of(us.city)),
        ("x2", S, None, of(us.state)),
        ("x3", S, None, of(us.color_name)),
        ("x4", S, None, of(us.uuid4)),
        ("x5", S, None, of(us.sha256)),
        ("x6", S, None, of(us.ean13)),
        ("x7", S, None, of(us.isbn13)),
        ("x8", S, None, of(us.isbn10)),
        ("x9", S, None, of(us.url)),
        ("y1", S, None, of(us.user_agent)),
        ("y2", S, None, lambda _: us.numerify("%.#.#.##")),
        ("y3", N, None, lambda _: r.randint(10**15, 10**16 - 1)),
        ("y4", N, None, lambda _: r.randint(1_600_000_000, 1_700_000_000)),
        ("y5", N, None, lambda _: r.randint(10**8, 10**9 - 1)),
        ("y6", "FLOAT64", None, lambda _: r.uniform(-90, 90)),
        ("y7", S, None, of(us.paragraph)),
        ("y8", S, None, lambda _: us.bothify("ORD-####-######")),
        ("y9", S, None, of(us.file_path)),
        ("z1", "JSON", None, lambda n: json.dumps({"name": us.word(), "n": n * 977})),
        ("z2", S, None, lambda _: us.date_time_this_decade().isoformat() + "+01:00"),
        ("z3", S, None, lambda _: f"{us.word()}@2x.png"),
        ("released", "DATE", None, lambda _: str(us.date_between("-70y"))),
        ("z4", S, None, of(us.aba)),
        ("z5", "NUMERIC", None, lambda _: f"{r.uniform(1, 10**7):.2f}"),
    ],
}
