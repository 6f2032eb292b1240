"""Job history, as a stream of past jobs and what each one read and wrote.

reader               opens the datasets and the chosen source of history; start here
information_schema   jobs from INFORMATION_SCHEMA.JOBS
organization         jobs of the other projects that JOBS_BY_ORGANIZATION names
audit_log            entries from Cloud Logging, or from exported audit tables
audit_entries        the jobs that those entries describe
jobs                 the record that all give, and the coverage of what was read
script_variables     the variables that a script's jobs use
effects              the tables and columns that a job read and wrote
"""
