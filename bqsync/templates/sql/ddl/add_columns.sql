ALTER TABLE {{ name | identifier }}
{% for column in columns %}
ADD COLUMN {{ column }}{{ "," if not loop.last }}
{% endfor %}
