{% if partitioning %}
PARTITION BY {{ partitioning }}
{% endif %}
{% if clustering %}
CLUSTER BY {{ clustering | map("identifier") | join(", ") }}
{% endif %}
