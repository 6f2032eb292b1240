ALTER {{ noun }} {{ name | identifier }}
{% if column %}
ALTER COLUMN {{ column | identifier }}
{% endif %}
SET {% include "ddl/_options.sql" %}
