"""The FROM clause that every query of a table's rows shares: `templates/sql/_rows.sql`."""

from dataclasses import dataclass
from typing import Self

from bqsync.model.names import ObjectName
from bqsync.model.partitioning import Partitioning
from bqsync.model.source import Reading
from bqsync.sql.expressions import ROW
from bqsync.sql.partitions import partition_filter, partition_key
from bqsync.sql.templates import render

# A subquery must pass the pseudocolumn _PARTITIONTIME on under another name.
_INGESTED = "_bqsync_ingested"


@dataclass(frozen=True, slots=True)
class Rows:
    """A reading as the templates need it. `ingested` is the alias of `_PARTITIONTIME`, if any."""

    reading: Reading
    ingested: str | None
    # The partitioning value, as an expression for the SELECT list.
    key: str | None

    @classmethod
    def of(cls, table: ObjectName | Reading, partitioning: Partitioning | None) -> Self:
        reading = table if isinstance(table, Reading) else Reading(table=table)
        if reading.replaced and partitioning and partitioning.by_ingestion:
            return cls(reading, _INGESTED, f"{ROW}.{_INGESTED}")
        return cls(reading, None, partition_key(partitioning) if partitioning else None)


def reading_query(reading: Reading, partitioning: Partitioning | None, value: str = "*") -> str:
    """Return a query for all that is read. Its dry run gives the columns, or BigQuery's refusal."""
    rows, condition = Rows(reading, None, None), partition_filter(partitioning, None)
    return render("read_source", value=value, rows=rows, condition=condition)


def current_time_query() -> str:
    return render("current_time")
