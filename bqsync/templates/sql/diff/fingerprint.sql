{% from "diff/_cells.sql" import hashed_rows %}
SELECT partition_id, COUNT(*) AS row_count, SUM(CAST(row_hash AS BIGNUMERIC)) AS hash_sum
FROM (
{{ hashed_rows(side) }}
)
GROUP BY partition_id
