{% from "diff/_bucket.sql" import bucket %}
{# The duplicate keys come in a row with no hash, since a query of their own would be billed again. #}
SELECT
  row_hash,
  {{ "ANY_VALUE(key_hash)" if side.key else "row_hash" }} AS key_hash,
  {{ "ANY_VALUE(partition_number)" if side.partitioning else "0" }} AS partition_number,
  COUNT(*) AS row_count
FROM _SESSION.row_hashes AS hashes
WHERE {{ bucket(bits, by_key) }} IN UNNEST(ARRAY<INT64>[{{ buckets | join(", ") }}])
GROUP BY row_hash
{% if side.key %}
UNION ALL
SELECT NULL, NULL, NULL, COUNT(*)
FROM (SELECT key_hash FROM _SESSION.row_hashes GROUP BY key_hash HAVING COUNT(*) > 1)
{% endif %}
