SELECT
{% for value, name in columns %}
  {{ value }} AS {{ name }}{{ "" if loop.last else "," }}
{% endfor %}
FROM {{ table | identifier }} AS _row
WHERE {{ condition }}
