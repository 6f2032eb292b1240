"""The scenarios of `make bench`: their data, their nights, their floors and their targets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from measuring import MOST_THREADS
from sandbox_process import Cloud
from warehouses import (
    BY_DAY,
    DESTINATION,
    ESTATE_DATASETS,
    SOURCE,
    Warehouse,
    day,
    estate,
    small_tables,
    table,
    views,
)

_EVENTS = f"{SOURCE}.sales.events"
# Within a region, the older tool compares partitions only in a table of over 5,000 rows.
_ROWS_A_PARTITION = 60
_BUMP = "amount = amount + 1, updated_time = CURRENT_TIMESTAMP()"


@dataclass(frozen=True)
class Night:
    """What happens before a run, and the options that the run is given."""

    edit: Callable[[Warehouse], None] = lambda _: None
    options: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """Each tool runs every night on data of its own, and only the last night is measured.

    `floor` is the least that any tool could do, and names the figures that sum the scenario up.
    Its calls are one read of each side and one for each write, with no check, poll or lock.
    `shares` gives the divisor of the older tool's figure that ours must not exceed.
    """

    title: str
    arrange: Callable[[Cloud, float], Warehouse]
    nights: Sequence[Night] = (Night(),)
    plans_only: bool = False
    priced: bool = False
    runs_older: bool = True
    floor: Mapping[str, float | None]
    shares: Mapping[str, int] = field(default_factory=dict)
    exactly: Mapping[str, int] = field(default_factory=dict)
    at_most: Mapping[str, float] = field(default_factory=dict)


def many_datasets(cloud: Cloud, size: float) -> Warehouse:
    """The copies are slow, so that every lease falls due while the scheduler is at work."""
    names = [f"sales_{number}" for number in range(max(round(40 * size), 2))]
    warehouse = Warehouse(cloud, names).create()
    cloud.create_tables([t for name in names for t in small_tables(f"{SOURCE}.{name}", 3)])
    slow = {"effect": "slow_job", "resource": f"{DESTINATION}.*.table_*", "seconds": 25}
    cloud.control("POST", "faults", slow)
    return warehouse


def one_large_dataset(cloud: Cloud, size: float) -> Warehouse:
    warehouse = Warehouse(cloud, ["sales"]).create()
    cloud.create_tables(small_tables(f"{SOURCE}.sales", max(round(1000 * size), 30)))
    return warehouse


def many_tables(cloud: Cloud, size: float, view_count: int = 0) -> Warehouse:
    names = [f"sales_{number}" for number in range(max(round(10 * size), 1))]
    warehouse = Warehouse(cloud, names).create()
    for dataset in (f"{SOURCE}.{name}" for name in names):
        cloud.create_tables([*small_tables(dataset, 100), *views(dataset, view_count)])
    return warehouse


def tables_and_views(cloud: Cloud, size: float, datasets: int = 1) -> Warehouse:
    names = [f"sales_{number}" for number in range(datasets)]
    warehouse, count = Warehouse(cloud, names).create(), max(round(100 * size), 12)
    for dataset in (f"{SOURCE}.{name}" for name in names):
        cloud.create_tables([*small_tables(dataset, count), *views(dataset, count)])
    return warehouse


def daily_events(cloud: Cloud, size: float, location: str = "US") -> Warehouse:
    warehouse = Warehouse(cloud, ["sales"], location).create()
    cloud.create_tables([table(_EVENTS, max(round(1000 * size), 10), _ROWS_A_PARTITION, **BY_DAY)])
    return warehouse


def ranged_events(cloud: Cloud, size: float, location: str = "US") -> Warehouse:
    warehouse, count = Warehouse(cloud, ["sales"], location).create(), max(round(500 * size), 10)
    bounds = {"start": 0, "end": count * _ROWS_A_PARTITION, "interval": _ROWS_A_PARTITION}
    by_range = {"field": "id", "range": bounds}
    cloud.create_tables([table(_EVENTS, count, _ROWS_A_PARTITION, rangePartitioning=by_range)])
    return warehouse


def dbt_models(cloud: Cloud, size: float) -> Warehouse:
    warehouse = Warehouse(cloud, ["sales"], "EU").create()
    cloud.create_tables(small_tables(f"{SOURCE}.sales", max(round(200 * size), 5), days=10))
    return warehouse


def many_files(cloud: Cloud, size: float) -> Warehouse:
    warehouse = Warehouse(cloud, ["sales"], "EU").create()
    cloud.control("PATCH", "settings", {"rows_per_file": 5})
    cloud.create_tables([table(_EVENTS, max(round(2000 * size), 10), 5)])
    return warehouse


def local_times(cloud: Cloud, size: float) -> Warehouse:
    """Avro cannot carry a DATETIME, and JSON can carry every column here."""
    warehouse = Warehouse(cloud, ["sales"], "EU").create()
    events = table(_EVENTS, max(round(1000 * size), 10), _ROWS_A_PARTITION)
    schema = events["schema"].replace("TIMESTAMP", "DATETIME").replace("FLOAT64", "INT64")
    rows = [row | {"amount": row["id"] * 7919 % 10_000} for row in events["rows"]]
    cloud.create_tables([events | {"schema": schema, "rows": rows}])
    return warehouse


def estates(cloud: Cloud, size: float, projects: Sequence[str]) -> Warehouse:
    warehouse = Warehouse(cloud, ESTATE_DATASETS).create()
    for project in projects:
        for tables in estate(project, size):
            cloud.create_tables(tables)
    return warehouse


def edit_three_partitions(warehouse: Warehouse) -> None:
    """Neither rows nor bytes change in number. The older tool hashes `updated_time`."""
    days = ", ".join(f"'{day(number)}'" for number in (0, 3, 7))
    sql = f"UPDATE `{_EVENTS}` SET {_BUMP} WHERE day IN ({days}) AND MOD(id, 5) = 0"
    warehouse.cloud.query(SOURCE, sql)


def rebuild_models(warehouse: Warehouse, night: int) -> None:
    """Replace every table with its own rows. A partitioned one gains a day."""
    for number, name in enumerate(sorted(warehouse.cloud.kinds(f"{SOURCE}.sales"))):
        model = f"`{SOURCE}.sales.{name}`"
        body = f"AS SELECT * FROM {model}"
        if number % 5 == 0:
            columns = f"id, DATE '{day(-night)}', customer, amount, updated_time"
            new_day = f"SELECT {columns} FROM {model} WHERE day = '{day(0)}'"
            body = f"PARTITION BY day {body} UNION ALL {new_day}"
        warehouse.cloud.query(SOURCE, f"CREATE OR REPLACE TABLE {model} {body}")


def edit_a_few(warehouse: Warehouse, tables: int = 1) -> None:
    """In each dataset, change source tables and one view, and delete a row of one copy."""
    cloud = warehouse.cloud
    for name in warehouse.datasets:
        source = f"{SOURCE}.{name}"
        for number in range(1, 1 + tables):
            cloud.query(SOURCE, f"UPDATE `{source}.table_{number:04}` SET {_BUMP} WHERE id = 0")
        sql = cloud.table(f"{source}.view_0004")["view"]["query"].replace("SUM", "MAX")
        cloud.query(SOURCE, f"CREATE OR REPLACE VIEW `{source}.view_0004` AS {sql}")
        cloud.query(DESTINATION, f"DELETE FROM `{DESTINATION}.{name}.table_0007` WHERE id = 0")


def edit_ten_tables(warehouse: Warehouse) -> None:
    for number in range(1, 11):
        sql = f"UPDATE `{SOURCE}.sales.table_{number:04}` SET {_BUMP} WHERE id = 0"
        warehouse.cloud.query(SOURCE, sql)


def _window(latest: int) -> list[str]:
    return [f"--latest-date={day(latest)}", "--days-before-latest-day=1"]


# bqsync copies a rebuilt table of under 2.5 MiB unread, since a query is billed for 10 MiB at
# least. At this price it treats the small tables here as it does large ones.
_LARGE = ["--price-per-tib=0.00001"]
OVERWRITE = ["--allow-overwrite"]
_FIRST_COPY = Night()
_EDITED = (_FIRST_COPY, Night(edit_three_partitions))
_BUSY = {"arrange": tables_and_views, "floor": {"API calls": 5}, "at_most": {"API calls": 120}}

SCENARIOS = {
    "unchanged": Scenario(
        title="Unchanged night: 1,000 tables in 10 datasets, a fifth of them partitioned",
        arrange=many_tables,
        nights=(_FIRST_COPY, Night()),
        floor={"API calls": 2, "Time, s": None},
        shares={"API calls": 10, "Time, s": 3},
        exactly={"Table bytes scanned": 0, "Writes": 0},
        at_most={"API calls": 70},
    ),
    "new-option": Scenario(
        title="The same, on the first night with --keep-labels",
        arrange=many_tables,
        nights=(_FIRST_COPY, Night(options=["--keep-labels=owner"])),
        runs_older=False,
        floor={"API calls": 2},
        at_most={"API calls": 70},
    ),
    "ten": Scenario(
        title="10 of 1,000 tables changed, in one dataset",
        arrange=one_large_dataset,
        nights=(_FIRST_COPY, Night(edit_ten_tables)),
        floor={"API calls": 12, "Jobs in a row": 1},
        at_most={"API calls": 120},
    ),
    "datasets": Scenario(
        title="First copy of 40 datasets with 3 tables each, by jobs of 25 s",
        arrange=many_datasets,
        # With these slow jobs it takes over 15 minutes.
        runs_older=False,
        floor={"Peak threads": None},
        at_most={"Peak threads": MOST_THREADS},
    ),
    "usual": Scenario(
        title="Usual night: 3 of a table's 1,000 daily partitions edited in place",
        arrange=daily_events,
        nights=_EDITED,
        floor={"Table bytes scanned": 0, "API calls": 5, "Jobs in a row": 1},
        shares={"Table bytes scanned": 100},
        at_most={"API calls": 42},
        exactly={"Partitions rewritten": 3},
    ),
    "regions": Scenario(
        title="First copy of that table, from the US to the EU",
        arrange=partial(daily_events, location="EU"),
        floor={"Jobs": 2, "Time, s": 2},
        shares={"Jobs": 100, "Time, s": 5},
    ),
    "ranges": Scenario(
        title="3 of 500 integer-range partitions edited",
        arrange=ranged_events,
        nights=_EDITED,
        floor={"Bytes moved": 8100},
        shares={"Bytes moved": 100},
    ),
    "ranges-far": Scenario(
        title="The same edit, from the US to the EU",
        arrange=partial(ranged_events, location="EU"),
        nights=_EDITED,
        floor={"Partitions rewritten": 3, "Bytes moved": 8100},
        exactly={"Partitions rewritten": 3},
    ),
    "dbt": Scenario(
        title="Second dbt night, US to EU: 200 tables rebuilt, and the 40 partitioned gain a day",
        arrange=dbt_models,
        nights=(_FIRST_COPY, *(Night(partial(rebuild_models, night=n), _LARGE) for n in (1, 2))),
        floor={"Scanned / source bytes": 1, "Partitions rewritten": 40},
        at_most={"Scanned / source bytes": 1.1, "Partitions rewritten": 40},
    ),
    "busy": Scenario(
        title="Busy night: of 100 tables and 100 views, a table, a view and a copy changed",
        nights=(_FIRST_COPY, Night(edit_a_few, OVERWRITE)),
        **_BUSY,
    ),
    "busy-window": Scenario(
        title="The same under a date window that has moved on by a day",
        nights=(
            _FIRST_COPY,
            Night(options=_window(0)),
            Night(edit_a_few, OVERWRITE + _window(-1)),
        ),
        **_BUSY,
    ),
    "busy-large": Scenario(
        title="Busy night: 2% of 1,000 tables and views changed, in all 5 datasets",
        arrange=partial(tables_and_views, datasets=5),
        nights=(_FIRST_COPY, Night(partial(edit_a_few, tables=2), OVERWRITE)),
        floor={"API calls": 22},
        shares={"API calls": 10},
    ),
    "files": Scenario(
        title="One table of 2,000 files, from the US to the EU",
        arrange=many_files,
        floor={"Time, s": 2},
        at_most={"Peak threads": MOST_THREADS},
    ),
    "json": Scenario(
        title="A table that goes as JSON, from the US to the EU",
        arrange=local_times,
        priced=True,
        floor={"File bytes": None, "File bytes / priced": None},
        at_most={"File bytes / priced": 1},
    ),
    "first": Scenario(
        title="First copy of 10 datasets with 100 tables and 30 views each",
        arrange=partial(many_tables, view_count=30),
        floor={"API calls": 1302, "Time, s": None},
        shares={"Time, s": 2},
        exactly={"Refusals": 0},
        at_most={"API calls": 4500},
    ),
    "planning": Scenario(
        title="Planning 5,000 tables and 2,000 views, full destination",
        arrange=partial(estates, projects=(SOURCE, DESTINATION)),
        plans_only=True,
        floor={"CPU, s": None, "Peak memory, MB": None, "API calls": 2},
        at_most={"CPU, s": 20, "Peak memory, MB": 500},
    ),
    "planning-synced": Scenario(
        title="Planning those 7,000 objects after a sync",
        arrange=partial(estates, projects=(SOURCE,)),
        nights=(_FIRST_COPY, Night()),
        plans_only=True,
        floor={"CPU, s": None, "Peak memory, MB": None, "API calls": 2},
        at_most={"API calls": 200, "CPU, s": 9},
    ),
}
