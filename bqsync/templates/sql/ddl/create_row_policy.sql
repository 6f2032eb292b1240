CREATE {{ "OR REPLACE " if replace }}ROW ACCESS POLICY {{ policy | identifier }} ON {{ name | identifier }}
{% if grantees %}
GRANT TO ({{ grantees | map("string") | join(", ") }})
{% endif %}
FILTER USING (
{{ predicate }}
)
