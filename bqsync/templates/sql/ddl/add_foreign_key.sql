ALTER TABLE {{ name | identifier }}
{% for key in keys %}
{% if key.constraint %}
ADD CONSTRAINT IF NOT EXISTS {{ key.constraint | identifier }}
FOREIGN KEY ({{ key.columns | map("identifier") | join(", ") }})
{% else %}
ADD FOREIGN KEY ({{ key.columns | map("identifier") | join(", ") }})
{% endif %}
REFERENCES {{ key.parent | identifier }} ({{ key.parent_columns | map("identifier") | join(", ") }}) NOT ENFORCED{{ "," if not loop.last }}
{% endfor %}
