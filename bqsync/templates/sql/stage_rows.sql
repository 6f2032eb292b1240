INSERT INTO {{ staging | identifier }} ({{ columns | map("last") | join(", ") }})
SELECT
{% for value, _ in columns %}
  {{ value }}{{ "" if loop.last else "," }}
{% endfor %}
FROM {{ table | identifier }} AS _row
WHERE {{ condition }}
