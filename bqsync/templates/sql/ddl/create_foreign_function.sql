CREATE {{ "OR REPLACE " if replace }}{{ noun }} {{ name | identifier }}({{ arguments | join(", ") }})
{% if returns %}
RETURNS {{ returns }}
{% endif %}
{% if determinism %}
{{ determinism }}
{% endif %}
LANGUAGE {{ language }}
{% if connection %}
WITH CONNECTION {{ connection | identifier }}
{% endif %}
{% include "ddl/_options.sql" %}
AS {{ code }}
