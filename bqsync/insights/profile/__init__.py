"""Column statistics, in one query for each table.

choice    which tables, shards and partitions to read
measures  which statistics a column's type allows
run       sends the queries under one cap on bytes
"""
