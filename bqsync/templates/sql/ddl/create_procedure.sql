CREATE {{ "OR REPLACE " if replace }}PROCEDURE {{ name | identifier }}({{ arguments | join(", ") }})
{% include "ddl/_options.sql" %}
{% if is_block %}
{{ body }}
{% else %}
BEGIN
{{ body }}
END
{% endif %}
