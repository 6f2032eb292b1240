"""A small shop's warehouse, made through Google's own clients as one would in BigQuery."""

import random
import time
from collections.abc import Iterator
from datetime import date, timedelta

import google.cloud.storage as storage
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery
from google.cloud.bigquery import SchemaField

from bqsync.model.schema import Json

SOURCE, DESTINATION = "shop-us.sales", "shop-eu.sales_eu"
SOURCE_BUCKET, DESTINATION_BUCKET = "shop-us-staging", "shop-eu-staging"
DAYS, ORDERS_A_DAY, CUSTOMERS = 30, 200, 500
REFUND_DAY = date(2025, 6, 14)

_FIRST_DAY = date(2025, 6, 1)
_COUNTRIES = ("DE", "FR", "GB", "JP", "US")
_PRICES = {"kettle": 39, "teapot": 24, "mug": 9, "sencha": 12}
_ORDER_FIELDS = (
    SchemaField("id", "INT64", "REQUIRED"),
    SchemaField("customer_id", "INT64"),
    SchemaField("day", "DATE"),
    SchemaField("status", "STRING", description="paid or refunded"),
    SchemaField("total", "NUMERIC", description="In dollars, with tax"),
    SchemaField(
        "items",
        "RECORD",
        "REPEATED",
        fields=(SchemaField("product", "STRING"), SchemaField("quantity", "INT64")),
    ),
    SchemaField("update_time", "TIMESTAMP"),
)
_CUSTOMER_FIELDS = (
    SchemaField("id", "INT64", "REQUIRED"),
    SchemaField("email", "STRING"),
    SchemaField("country", "STRING"),
)
_REVENUE = """\
-- Revenue by country, from shop-us.sales (comments stay as written).
SELECT c.country, SUM(sales.total) AS revenue
FROM `shop-us.sales.orders` AS sales
JOIN `shop-us`.sales.customers AS c ON c.id = sales.customer_id
WHERE sales.status = 'paid'
GROUP BY c.country"""


class Shop:
    """Creates and changes the sample warehouse in the sandbox at `endpoint`."""

    def __init__(self, endpoint: str) -> None:
        credentials, options = AnonymousCredentials(), {"api_endpoint": endpoint}
        self._bigquery = bigquery.Client("shop-us", credentials, client_options=options)
        self._storage = storage.Client("shop-us", credentials, client_options=options)

    def open(self) -> None:
        """Create the US dataset, and a bucket on each side."""
        for name, location in ((SOURCE_BUCKET, "US"), (DESTINATION_BUCKET, "EU")):
            bucket = self._storage.bucket(name)
            bucket.add_lifecycle_delete_rule(age=1)
            bucket.soft_delete_policy.retention_duration_seconds = 0
            self._storage.create_bucket(bucket, location=location)
        dataset = bigquery.Dataset(SOURCE)
        dataset.location = "US"
        self._bigquery.create_dataset(dataset)

        generator = random.Random(0)
        orders = bigquery.Table(f"{SOURCE}.orders", _ORDER_FIELDS)
        orders.time_partitioning = bigquery.TimePartitioning(field="day")
        orders.description = "One row for each order."
        self._fill(orders, list(_orders(generator)))
        customers = [
            {"id": n, "email": f"buyer{n}@mail.example", "country": generator.choice(_COUNTRIES)}
            for n in range(CUSTOMERS)
        ]
        self._fill(bigquery.Table(f"{SOURCE}.customers", _CUSTOMER_FIELDS), customers)

        view = bigquery.Table(f"{SOURCE}.revenue")
        view.view_query = _REVENUE
        self._bigquery.create_table(view)

    def refund_an_order(self) -> None:
        """Change one row in place, so that the row counts stay the same."""
        self._bigquery.query_and_wait(
            f"UPDATE `{SOURCE}.orders` SET status = 'refunded', update_time = CURRENT_TIMESTAMP() "
            f"WHERE day = '{REFUND_DAY}' AND id = {(REFUND_DAY - _FIRST_DAY).days * ORDERS_A_DAY}"
        )

    def copied_view(self) -> str:
        return str(self._bigquery.get_table(f"{DESTINATION}.revenue").view_query)

    def _fill(self, table: bigquery.Table, rows: list[Json]) -> None:
        self._bigquery.create_table(table)
        settings = bigquery.LoadJobConfig(schema=table.schema)
        job = self._bigquery.load_table_from_json(rows, table, job_config=settings)
        # result() alone would wait a second between polls.
        while not job.done():
            time.sleep(0.02)
        job.result()


def _orders(generator: random.Random) -> Iterator[Json]:
    for number in range(DAYS * ORDERS_A_DAY):
        day = _FIRST_DAY + timedelta(number // ORDERS_A_DAY)
        basket = {
            name: generator.randint(1, 4)
            for name in generator.sample([*_PRICES], generator.randint(1, 3))
        }
        yield {
            "id": number,
            "customer_id": generator.randrange(CUSTOMERS),
            "day": str(day),
            "status": "paid",
            "total": str(sum(_PRICES[name] * count for name, count in basket.items())),
            "items": [{"product": name, "quantity": count} for name, count in basket.items()],
            "update_time": f"{day} {generator.randrange(24):02}:{generator.randrange(60):02}:00",
        }
