{% from "diff/_cells.sql" import hashed_rows %}
{# A hidden value stays in BigQuery, unless a tolerance has to be applied to it. #}
SELECT
{% for column in side.columns %}
{% if column.is_hidden and not column.has_tolerance %}
  CAST(FARM_FINGERPRINT(ANY_VALUE(c{{ loop.index0 }})) AS STRING) AS c{{ loop.index0 }},
{% else %}
  ANY_VALUE(c{{ loop.index0 }}) AS c{{ loop.index0 }},
{% endif %}
{% endfor %}
  row_hash
FROM (
{{ hashed_rows(side) }}
)
WHERE row_hash IN UNNEST([{{ hashes | join(", ") }}])
GROUP BY row_hash
