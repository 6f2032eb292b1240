"""Pure functions from two inventories to a plan."""
