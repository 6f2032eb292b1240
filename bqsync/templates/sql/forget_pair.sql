DELETE FROM {{ ledger | identifier }}
WHERE STARTS_WITH(CONCAT(source, '.'), {{ (pair.source ~ '.') | string }})
  AND STARTS_WITH(CONCAT(destination, '.'), {{ (pair.destination ~ '.') | string }})
{% if kept %}
  AND destination NOT IN ({{ kept | map('string') | join(', ') }})
{% endif %}
