CREATE {{ "OR REPLACE " if replace }}FUNCTION {{ name | identifier }}({{ arguments | join(", ") }})
RETURNS {{ returns }}
REMOTE WITH CONNECTION {{ connection | identifier }}
{% include "ddl/_options.sql" %}
