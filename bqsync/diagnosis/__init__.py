"""`doctor`: whether a sync could run, and the self-test of what bqsync assumes of BigQuery."""
