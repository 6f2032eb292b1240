{# Only ever dry-run: the statistics tell whether any of these tables has a row policy. #}
{% for table, column in tables %}
SELECT 1 FROM {{ table | identifier }}{% if column %} WHERE {{ column | identifier }} IS NULL{% endif %}

{% if not loop.last %}
UNION ALL
{% endif %}
{% endfor %}
