WITH sampled AS (
  SELECT {{ columns | join(', ') }}
  FROM {{ table | identifier }} AS {{ row }}{{ ' TABLESAMPLE SYSTEM (%.6f PERCENT)' % percent if percent else '' }}
  WHERE {{ condition }}{{ ' AND RAND() < %.9f' % share if share < 1 else '' }}
  LIMIT {{ limit | int }}
), cells AS (
{# BigQuery lets a query read a sampled table only once. #}
  SELECT cell.n, cell.v
  FROM sampled AS {{ row }}, UNNEST(ARRAY_CONCAT(
{% for numbers, values, arrays in groups %}
    ARRAY(SELECT AS STRUCT item.n, item.v FROM {% for array, alias in arrays %}UNNEST({{ array }}) AS {{ alias }}, {% endfor %}UNNEST([
{% for value in values %}
      STRUCT({{ numbers[loop.index0] | int }} AS n, {{ value }} AS v){{ '' if loop.last else ',' }}
{% endfor %}
    ]) AS item){{ '' if loop.last else ',' }}
{% endfor %}
  )) AS cell
), texts AS (
  SELECT n, TRIM(SUBSTR(v, 1, {{ longest | int }})) AS v, COUNT(*) AS times
  FROM cells
  WHERE v IS NOT NULL
  GROUP BY 1, 2
), forms AS (
  SELECT
    n, v, times,
    {{ this_year | int }} AS this_year,
    SAFE_CAST(REGEXP_EXTRACT(v, {{ year | string }}) AS INT64) AS year,
    UPPER(REGEXP_REPLACE(v, '[ ()./-]', '')) AS plain,
    REGEXP_REPLACE(REGEXP_EXTRACT(v, {{ run | string }}), '[ -]', '') AS run,
    REPLACE(REGEXP_EXTRACT(IF(LENGTH(v) < 43, UPPER(v), v), {{ account | string }}), ' ', '') AS account
  FROM texts
  WHERE LOWER(v) NOT IN ('', 'null', 'none', 'n/a', 'na', 'unknown', '-', '{}', '[]')
), accounts AS (
  SELECT
    *,
    LPAD({{ 'REPLACE(' * 26 }}CONCAT(SUBSTR(account, 5), SUBSTR(account, 1, 4))
      {% for letter in 'ABCDEFGHIJKLMNOPQRSTUVWXYZ' %}, '{{ letter }}', '{{ loop.index + 9 }}'){% endfor %}, 72, '0') AS account_digits
  FROM forms
)
SELECT {{ marker }}
  n,
  SUM(times) AS total,
  COUNT(*) AS different,
  COUNT(DISTINCT year) AS years,
{% for name, test in tests.items() %}
  COUNTIF({{ test }}) AS {{ ('is_' ~ name) | identifier }}{{ '' if loop.last else ',' }}
{% endfor %}
FROM accounts
GROUP BY n
