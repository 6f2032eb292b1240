{% for kind in ("SEARCH", "VECTOR") %}
{% if not loop.first %}
UNION ALL
{% endif %}
SELECT
  {{ kind | string }} AS kind,
  table_name AS name,
  index_name,
  ddl,
  UNIX_MILLIS(last_modification_time) AS modified_ms
FROM {{ dataset | identifier }}.INFORMATION_SCHEMA.{{ kind }}_INDEXES
WHERE index_status != 'PENDING DELETION'
{% endfor %}
{% if with_graphs %}
UNION ALL
SELECT 'GRAPH', property_graph_name, '', '', 0
FROM {{ dataset | identifier }}.INFORMATION_SCHEMA.PROPERTY_GRAPHS
{% endif %}
