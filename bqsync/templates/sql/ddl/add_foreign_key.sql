ALTER TABLE {{ name | identifier }}
{% if constraint %}
ADD CONSTRAINT IF NOT EXISTS {{ constraint | identifier }}
FOREIGN KEY ({{ columns | map("identifier") | join(", ") }})
{% else %}
ADD FOREIGN KEY ({{ columns | map("identifier") | join(", ") }})
{% endif %}
REFERENCES {{ parent | identifier }} ({{ parent_columns | map("identifier") | join(", ") }}) NOT ENFORCED
