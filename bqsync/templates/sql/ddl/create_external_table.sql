CREATE {{ "OR REPLACE " if replace }}EXTERNAL TABLE {{ name | identifier }}{{ " (" if columns }}
{% if columns %}
  {{ columns | join(",\n  ") }}
)
{% endif %}
{% if hive_columns %}
WITH PARTITION COLUMNS ({{ hive_columns | join(", ") }})
{% elif hive %}
WITH PARTITION COLUMNS
{% endif %}
{% if connection %}
WITH CONNECTION {{ connection | identifier }}
{% endif %}
{% include "ddl/_options.sql" %}
