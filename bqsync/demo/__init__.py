"""A sample warehouse, and the tour that shows bqsync syncing it."""
