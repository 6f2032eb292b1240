ALTER {{ noun }} {{ name | identifier }}
SET {% include "ddl/_options.sql" %}
