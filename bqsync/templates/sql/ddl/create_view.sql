CREATE {{ "OR REPLACE " if replace }}VIEW {{ name | identifier }}{{ " (" if columns }}
{% if columns %}
  {{ columns | join(",\n  ") }}
)
{% endif %}
{% include "ddl/_options.sql" %}
AS
{{ query }}
