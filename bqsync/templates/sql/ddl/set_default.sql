ALTER TABLE {{ name | identifier }}
{% if default %}
ALTER COLUMN {{ column | identifier }} SET DEFAULT {{ default }}
{% else %}
ALTER COLUMN {{ column | identifier }} DROP DEFAULT
{% endif %}
