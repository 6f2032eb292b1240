"""Lineage, usage, profiles and impact: build a query, then fold its rows.

sources   job history and audit logs, each read as a stream of `events.Job`
shapes    a query's text without its literals and layout
values    what a value is made from
tracing   the tables and columns that SQL reads and writes
catalog   schemas and definitions, looked up once each
effects   what one job did, worked out once for each shape
survey    opens a source and a catalog, and states their `coverage`
links, tallies   what the folds add up
lineage, usage, impact, profile   the four answers
formats   how they are printed
"""
