CREATE {{ "OR REPLACE " if replace }}{{ noun }} {{ name | identifier }}({{ arguments | join(", ") }})
{% if returns %}
RETURNS {{ returns }}
{% endif %}
{% include "ddl/_options.sql" %}
AS (
{{ body }}
)
