"""A project's `default_time_zone` changes nothing that bqsync computes."""

from tests.support.site import outcome

TIMES = """CREATE TABLE `{src}.t` PARTITION BY DATE(seen) AS
    SELECT seen, [seen] AS list, IF(n = 0, NULL, RANGE(seen, NULL)) AS since,
      RANGE(NULL, seen) AS until, DATETIME '2024-01-01 01:00:00' AS civil
    FROM UNNEST([TIMESTAMP '2024-01-01 01:00:00.123456+00', '2024-01-02 23:30:00+00',
      '0001-01-01 00:00:01+00', '9999-12-31 23:59:59+00']) AS seen WITH OFFSET AS n"""


def test_times_are_copied_and_compared_alike_in_every_zone(site, sandbox):
    site.sql(TIMES)
    sandbox.set_time_zone("old-p", "-08:00")
    sandbox.set_time_zone("new-p", "+05:30")

    site.sync()

    assert sorted(map(repr, sandbox.rows(f"{site.dst}.t"))) == sorted(
        map(repr, sandbox.rows(f"{site.src}.t"))
    )
    assert site.verify().verdict == "equal"
    assert outcome(site.sync(do_day_partition_deep_check=True), "t").state == "unchanged"
