"""DDL for resources that are given as the API's JSON.

bqsync itself writes through the API; this is for `render-sql`. Each function returns statements
without their semicolons, and a `Gap` for whatever DDL cannot express. It raises SqlError for a
resource that has no SQL form at all.
"""
