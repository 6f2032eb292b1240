{# A fingerprint of no columns. #}
SELECT
  partition_id,
  COUNT(*) AS row_count
FROM (
  SELECT {{ partition_id }} AS partition_id
  FROM {{ table | identifier }} AS _row
  WHERE {{ condition }}
)
GROUP BY partition_id
