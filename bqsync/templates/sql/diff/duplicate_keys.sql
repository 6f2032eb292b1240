{% from "diff/_cells.sql" import side_rows %}
SELECT COUNT(*) AS duplicate_keys
FROM (
  SELECT key_text
  FROM (
    SELECT {{ key }} AS key_text
{{ side_rows(side) }}
  )
  GROUP BY key_text
  HAVING COUNT(*) > 1
)
