import pytest

from bqsync.sql.transfer import choose_format, unknown_properties
from tests.support.edge_values import EDGES, field, record

JSON = "NEWLINE_DELIMITED_JSON"
SEEN = field("seen", "DATETIME")


@pytest.mark.parametrize("edges", EDGES, ids=lambda edges: edges.sql_type)
def test_a_type_decides_the_format_at_any_nesting(edges):
    kind = edges.sql_type.partition("<")[0]
    expected = {"DATETIME": JSON, "GEOGRAPHY": None, "INTERVAL": None, "RANGE": None}
    transport = choose_format([field("id"), record("r", edges.field("x", "REPEATED"))])
    assert transport.format == expected.get(kind, "AVRO")
    assert (f"r.x ({kind})" in transport.why) == (kind in expected)


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ([field("a b")], "neither Avro nor JSON can carry a b (a flexible name)"),
        ([SEEN, field("x", "FLOAT64")], "Avro cannot carry seen (DATETIME), nor JSON x (FLOAT)"),
        (
            [SEEN, field("x", defaultValueExpression="'a'")],
            "Avro cannot carry seen (DATETIME), nor JSON x (a default value)",
        ),
    ],
)
def test_encoding_names_the_columns_that_force_it(fields, why):
    transport = choose_format(fields)
    assert (transport.format, transport.why) == (None, why)


def test_what_cannot_be_carried_is_named():
    fields = [
        field("fine", "NUMERIC", precision=5, scale=2, description="x", dataPolicyList={"p": []}),
        field("micro", "TIMESTAMP", timestampPrecision=6),
        field("pico", "TIMESTAMP", timestampPrecision=12),
        record("r", field("masked", dataPolicies=[{"name": "p"}]), field("new", sparkle=True)),
        field("made", generatedColumn={"generatedMode": "GENERATED_ALWAYS"}),
        field("vector", "TENSOR"),
    ]
    assert unknown_properties(fields) == [
        "column pico has picosecond precision",
        "column r.masked has data policies",
        "column r.new has the unknown property sparkle",
        "column made is a generated column",
        "column vector has the unknown type TENSOR",
    ]
