CREATE {{ "OR REPLACE " if replace }}PROCEDURE {{ name | identifier }}({{ arguments | join(", ") }})
{% if as_invoker %}
EXTERNAL SECURITY INVOKER
{% endif %}
WITH CONNECTION {{ connection | identifier }}
{% include "ddl/_options.sql" %}
LANGUAGE {{ language }}
{% if code %}
AS {{ code }}
{% endif %}
