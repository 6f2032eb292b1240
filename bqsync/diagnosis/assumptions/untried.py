"""Assumptions that need more than the self-test creates. It reports them as not tried."""

from bqsync.diagnosis.assumptions.registry import untried

untried(
    "stream-timeline-lag",
    "The streaming timelines show a stream within minutes",
    if_wrong="`status` misses a new stream until its rows are stored",
    needs="a stream, and minutes of waiting",
)
untried(
    "as-of-streamed-rows",
    "Time travel shows the rows that were in the streaming buffer at the instant",
    if_wrong="`--as-of` leaves them out, and the next run copies them",
    needs="a stream",
)
untried(
    "partitions-in-list",
    "`table_name IN (…)` keeps a query of `PARTITIONS` within its limit of 1,000 tables",
    if_wrong="Batches are halved down to one table, so far more queries are billed",
    needs="a dataset of over 1,000 tables",
)
untried(
    "reauthorized-readers",
    "A routine whose access entry was removed and added again is authorized",
    if_wrong="Readers are denied until you authorize it",
    needs="a second account, as a reader",
)
untried(
    "foreign-clone",
    "A clone in another organization is refused, and not as denied",
    if_wrong="The table fails, where a full copy would work",
    needs="a second organization",
)
untried(
    "copy-between-keys",
    "A partition copy between different keys works if the job names the destination's",
    if_wrong="The table fails",
    needs="two keys",
)
untried(
    "model-copy",
    "A model's copy keeps its training runs, and takes the destination's default key",
    if_wrong="Every run copies it again; it has another key",
    needs="a trained model, and a key",
)
untried(
    "dry-run-permissions",
    "A dry run of DDL is refused if the caller lacks its permission",
    if_wrong="`doctor` shows a missing permission as held",
    needs="a second account, with fewer roles",
)
untried(
    "hive-key-columns",
    "A Hive-partitioned external table is created without its key columns",
    if_wrong="It fails, or every run replaces it",
    needs="Hive-partitioned files",
)
untried(
    "copy-for-rename",
    "A copy job works where a rename is refused, as when every query needs a key",
    if_wrong="The table stays absent, its rows stay in ready staging, and each run says so",
    needs="an organisation policy that demands keys",
)
untried(
    "error-wording",
    "Quota, refused-copy, key, Drive and egress errors have the expected wording",
    if_wrong="Extra work stops, a table fails needlessly, or an error lacks its advice",
    needs="each of those errors",
)
untried(
    "drive-scope",
    "The `drive.readonly` scope is enough to create a table over a Drive file",
    if_wrong="The table fails",
    needs="a file in Drive",
)
untried(
    "cdc-partitions",
    "A query can count the partitions of a CDC table that `PARTITIONS` refuses",
    if_wrong="That table fails",
    needs="a CDC table",
)
untried(
    "linked-partitions",
    "`PARTITIONS` works on linked datasets, and bills only the minimum",
    if_wrong="Tables fail, or the reported cost is low",
    needs="a linked dataset",
)
untried(
    "ddl-options",
    "BigQuery accepts every option in `render-sql`'s DDL, which ZetaSQL parses",
    if_wrong="That statement fails; a sync does not use it",
    needs="connections, keys and files for every option",
)
untried(
    "alter-view-columns",
    "One `ALTER VIEW` describes several columns",
    if_wrong="The script stops; a sync does not use it",
    needs="`ALTER VIEW`, which bqsync itself never runs",
)
untried(
    "tool-marks",
    "Tools mark their jobs with the ids, labels and comments in `insights/impact/systems.py`",
    if_wrong="`impact` lists the job under its account",
    needs="jobs of those tools",
)
untried(
    "refresh-job-id",
    "The id of an automatic refresh starts with `materialized_view_refresh`",
    if_wrong="The refresh counts as a use",
    needs="an automatic refresh",
)
untried(
    "write-api-audit",
    "Audit entries of the Storage Write API name the table or its stream",
    if_wrong="`impact` exits 1, or sees the writes only while they are buffered",
    needs="audit logs of a stream",
)
untried(
    "history-names",
    "In job history, result tables are `anon…`, temporary datasets are `_script…`, and "
    "child jobs have their own text",
    if_wrong="Lineage has extra or missing edges",
    needs="a project's job history",
)
untried(
    "organization-jobs",
    "`jobs.listAll` on an organization lets its holder read the `JOBS` of each project in it",
    if_wrong="`impact --exit-code` exits 1, naming the project",
    needs="an organization",
)
untried(
    "audit-delay",
    "Every job leaves an audit entry, within 10 minutes",
    if_wrong="`impact --exit-code` reports a gap, or misses the last minutes' use",
    needs="audit logs, and minutes of waiting",
)
untried(
    "foreign-job-listing",
    "A job that one project runs on another's table is not listed in that other project",
    if_wrong="The destination's users can read the salt of a hashed mask",
    needs="a second project",
)
untried(
    "schedule-job-text",
    "The jobs of a scheduled query have its text, or that of one of its statements",
    if_wrong="`impact` lists them under their account",
    needs="a scheduled query that has run",
)
untried(
    "diff-session-rights",
    "A session's temporary table needs no right but to run jobs",
    if_wrong="Across locations, `diff` reports the table as not checked",
    needs="an account that can only read and run jobs",
)
untried(
    "sample-estimate",
    "A dry run with `TABLESAMPLE` counts only the sample's bytes",
    if_wrong="`scan` shows too high a cost, and `--max-bytes-billed` leaves large tables unknown",
    needs="a table of several gigabytes",
)
untried(
    "replaced-column-access",
    "`SELECT * REPLACE` needs no access to a tagged column that it replaces with NULL",
    if_wrong="A table with a `null` mask on that column fails",
    needs="a policy tag that the caller may not read",
)
untried(
    "delete-with-model",
    "Without `deleteContents`, a dataset that holds only a model or a graph is not deleted",
    if_wrong="`destroy` removes a property graph, or a model that was added while it ran",
    needs="a trained model, and a property graph",
)
