"""A plan as SQL: for review and golden files, or with its rows, for a DBA to run."""
