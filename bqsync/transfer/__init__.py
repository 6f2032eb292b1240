"""Move a table's rows: choose a route, stage the rows, check them, and publish them."""
