"""What a dataset holds, read from the sandbox into plain values."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Content:
    """One table, view or routine. A row is the sorted (column, value) pairs that are not NULL."""

    kind: str
    rows: Counter = field(default_factory=Counter)
    columns: frozenset = frozenset()
    is_by_day: bool = False
    sql: str = ""

    @property
    def parts(self):
        """Everything that can be destroyed: the object itself, its SQL, columns and rows."""
        return {"the object", *self.columns, *self.rows, *filter(None, [self.sql])}


def parts(content):
    return content.parts if content else set()


def as_row(values):
    return tuple(sorted((column, value) for column, value in values.items() if value is not None))


def read(sandbox, dataset):
    """Return the user's objects by name. SQL names its own dataset as `{here}`."""
    found = {}
    for name in sandbox.tables(dataset):
        short = name.rpartition(".")[2]
        if short.startswith("_bqsync"):
            continue
        table = sandbox.table(name)
        if table["type"] == "VIEW":
            found[short] = Content("view", sql=table["view"]["query"].replace(dataset, "{here}"))
        else:
            found[short] = Content(
                "table",
                rows=Counter(map(as_row, sandbox.rows(name))),
                columns=frozenset(f"column {each['name']}" for each in table["schema"]["fields"]),
                is_by_day="timePartitioning" in table,
            )
    for short, routine in sandbox._cloud.warehouse.dataset(*dataset.split(".")).routines.items():
        found[short] = Content("routine", sql=routine.resource["definitionBody"])
    return found


def show(things, limit=4):
    """Describe some rows or other parts in a line."""
    texts = sorted(
        each if isinstance(each, str) else "(" + " ".join(f"{k}={v}" for k, v in each) + ")"
        for each in things
    )
    more = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + more or "nothing"
