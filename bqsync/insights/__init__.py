"""Lineage, usage, impact and profiles. Nothing here writes to BigQuery.

lineage, usage, impact   each summarises a stream of past jobs
edge_queries  the queries behind each lineage edge
column_edges  the columns of each lineage edge
personal      `bqsync scan`: the columns that hold personal data
profile       column statistics, from one query for each table
history       reads past jobs, and works out what each one read and wrote
tracing       follows tables and columns through SQL
metadata      a cache of schemas and definitions
queries       the queries that are sent, as values
table_names   date shards, wildcards and temporary tables
"""
