CREATE {{ "OR REPLACE " if replace }}TABLE FUNCTION {{ name | identifier }}({{ arguments | join(", ") }})
{% if returns %}
RETURNS {{ returns }}
{% endif %}
{% include "ddl/_options.sql" %}
AS
{{ body }}
