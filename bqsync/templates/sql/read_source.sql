{% from "_rows.sql" import from_rows %}
SELECT {{ value }}
{{ from_rows(rows, condition) }}
