SELECT
  table_name,
  partition_id,
  total_rows,
  total_logical_bytes,
{% if finds_fine_grained %}
  table_name IN (
    SELECT table_name FROM {{ dataset | identifier }}.INFORMATION_SCHEMA.TABLES
    WHERE is_fine_grained_mutations_enabled = 'YES'
  ) AS fine_grained,
{% endif %}
  UNIX_MILLIS(last_modified_time) AS modified_ms
FROM {{ dataset | identifier }}.INFORMATION_SCHEMA.PARTITIONS
{# Only `=` is documented to keep other tables out of the query. #}
{% if tables | length == 1 %}
WHERE table_name = {{ tables[0] | string }}
{% else %}
WHERE table_name IN ({{ tables | map("string") | join(", ") }})
{% endif %}
