{% from "_rows.sql" import from_rows %}
{# The rows of a `Side`: each column as text, and the hashes of the row and of its key. #}
{% macro hashed_rows(side) %}
  SELECT
    *,
    FARM_FINGERPRINT({{ side.row_text }}) AS row_hash,
    FARM_FINGERPRINT({{ side.key_text }}) AS key_hash
  FROM (
    SELECT
{% for cell in side.cells %}
      {{ cell }} AS c{{ loop.index0 }},
{% endfor %}
      {{ side.partition_id }} AS partition_id
{{ side_rows(side) }}
  )
{%- endmacro %}

{# The user's condition sees masked values, as it does in the copy. #}
{% macro side_rows(side) %}
{{ from_rows(side.rows, side.condition, "    ") }}
{%- if side.where %}

    {{ "WHERE" if side.reading.replaced else "  AND" }} {{ side.where }}
{%- endif %}
{% endmacro %}
