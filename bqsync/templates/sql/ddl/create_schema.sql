CREATE SCHEMA IF NOT EXISTS {{ name | identifier }}
{% if collation %}
DEFAULT COLLATE {{ collation | string }}
{% endif %}
{% include "ddl/_options.sql" %}
