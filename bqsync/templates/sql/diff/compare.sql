{% from "diff/_cells.sql" import hashed_rows %}
{# Equal rows cancel out. A key that then has one row left on each side is a change. #}
WITH source_rows AS (
{{ hashed_rows(source) }}
),
destination_rows AS (
{{ hashed_rows(destination) }}
),
both_sides AS (
  SELECT 1 AS side, * FROM source_rows
  UNION ALL
  SELECT -1 AS side, * FROM destination_rows
),
unmatched AS (
  SELECT
{% for column in columns %}
    ANY_VALUE(c{{ loop.index0 }}) AS c{{ loop.index0 }},
{% endfor %}
    key_hash,
    row_hash,
    SUM(side) AS surplus
  FROM both_sides
  GROUP BY key_hash, row_hash
),
marked AS (
  SELECT
    *,
    SUM(ABS(surplus)) OVER (PARTITION BY key_hash) = 2
      AND SUM(surplus) OVER (PARTITION BY key_hash) = 0 AS is_change
  FROM unmatched
  WHERE surplus != 0
),
paired AS (
  SELECT
{% for column in columns %}
    MAX(IF(surplus > 0, c{{ loop.index0 }}, NULL)) AS s{{ loop.index0 }},
    MAX(IF(surplus < 0, c{{ loop.index0 }}, NULL)) AS d{{ loop.index0 }},
{% endfor %}
    key_hash,
    IF(is_change, 0, row_hash) AS single_hash,
    SUM(surplus) AS net
  FROM marked
  GROUP BY key_hash, single_hash
),
judged AS (
  SELECT
{% for column in columns %}
{% set s, d = "s" ~ loop.index0, "d" ~ loop.index0 %}
{% if tolerance and column.has_tolerance %}
    net = 0 AND {{ s }} != {{ d }} AND NOT IFNULL(
      SAFE_SUBTRACT(SAFE_CAST({{ s }} AS BIGNUMERIC), SAFE_CAST({{ d }} AS BIGNUMERIC))
        BETWEEN -BIGNUMERIC {{ tolerance | string }} AND BIGNUMERIC {{ tolerance | string }},
      FALSE
    ) AS x{{ loop.index0 }},
{% else %}
    net = 0 AND {{ s }} != {{ d }} AS x{{ loop.index0 }},
{% endif %}
{% endfor %}
    *
  FROM paired
),
differing AS (
  SELECT *
  FROM judged
  WHERE net != 0{% for column in columns %} OR x{{ loop.index0 }}{% endfor %}

),
totals AS (
  SELECT
{% for column in columns %}
    COUNTIF(x{{ loop.index0 }}) AS n{{ loop.index0 }},
{% endfor %}
    IFNULL(SUM(GREATEST(net, 0)), 0) AS only_source,
    IFNULL(SUM(GREATEST(-net, 0)), 0) AS only_destination,
    COUNTIF(net = 0) AS changed
  FROM differing
),
sizes AS (
  SELECT COUNTIF(side > 0) AS source_count, COUNTIF(side < 0) AS destination_count
  FROM both_sides
),
listed AS (
  SELECT
{% for column in columns %}
{% if not column.is_hidden %}
    s{{ loop.index0 }},
    d{{ loop.index0 }},
{% endif %}
    x{{ loop.index0 }},
{% endfor %}
    net
  FROM differing
  ORDER BY key_hash, single_hash
  LIMIT {{ limit }}
)
SELECT *
FROM totals
CROSS JOIN sizes
LEFT JOIN listed ON TRUE
