ALTER TABLE {{ name | identifier }}
{% for column in columns %}
ALTER COLUMN {{ column | identifier }} DROP NOT NULL{{ "," if not loop.last }}
{% endfor %}
