"""`bqsync scan`: find the columns that hold personal data.

words      what a column's name says, and common names of people
patterns   the tests that BigQuery runs on each value
judgement  from a column's name and counts to its kind
scanner    lists and samples the tables
derived    carries findings along lineage
rules      the masks and `keep` lists that a scan calls for
command    runs them all; start here
"""
