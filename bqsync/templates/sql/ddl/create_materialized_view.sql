CREATE MATERIALIZED VIEW {{ name | identifier }}
{% include "ddl/_layout.sql" %}
{% include "ddl/_options.sql" %}
AS
{{ query }}
