{% from "diff/_bucket.sql" import bucket %}
SELECT
  {{ bucket(bits, by_key) }} AS bucket,
  COUNT(*) AS row_count,
  SUM(CAST(row_hash AS BIGNUMERIC)) AS hash_sum
FROM _SESSION.row_hashes
{% if parent_bits %}
WHERE {{ bucket(parent_bits, by_key) }} IN UNNEST([{{ parents | join(", ") }}])
{% endif %}
GROUP BY bucket
