from datetime import date

import pytest

from bqsync import Spec
from bqsync.config.settings import check
from bqsync.model.objects import Dataset, RowPolicy, Sides
from bqsync.planning.security import destination_key, staging_policy
from tests.support.tables import kms_key


@pytest.mark.parametrize(
    ("origin", "target", "key", "expected"),
    [
        ("US", "EU", "us", "europe"),
        ("EU", "US", "europe", "us"),
        ("US", "europe-west2", "us", "europe-west2"),
        ("US", "us-central1", "us", "us-central1"),
        ("US", "EU", "global", "global"),
        ("EU", "eu", "europe", "europe"),
    ],
)
def test_a_key_becomes_its_namesake_in_the_destinations_location(origin, target, key, expected):
    settings, _ = check(Spec(pairs=["old-p.a=new-p.b"]), date(2024, 1, 1))
    (pair,) = settings.pairs
    sides = Sides(
        source=Dataset(pair.source, origin), destination=Dataset(pair.destination, target)
    )

    assert destination_key(settings, sides, kms_key(key)) == kms_key(expected)
    assert destination_key(settings, sides, None) is None


def test_rows_in_transit_are_shown_only_to_those_who_see_them_all():
    policies = [
        RowPolicy("admins", " (true) ", ("user:b@example.com",)),
        RowPolicy("robots", "1 = 1", ("user:a@example.com",)),
        RowPolicy("some", "TRUE AND id < 3", ("user:c@example.com",)),
    ]

    assert staging_policy(policies).grantees == ("user:a@example.com", "user:b@example.com")
