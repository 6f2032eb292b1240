SELECT
  table_name,
  partition_id,
  total_rows,
  total_logical_bytes,
  UNIX_MILLIS(last_modified_time) AS modified_ms
FROM {{ dataset | identifier }}.INFORMATION_SCHEMA.PARTITIONS
WHERE table_name IN ({{ tables | map("string") | join(", ") }})
