{# As list_modified_times.sql, for several datasets of one location. #}
{% for dataset in datasets %}
SELECT {{ loop.index0 }} AS dataset_number, table_id, last_modified_time, row_count
FROM {{ dataset.child("__TABLES__") | identifier }}
{% if not loop.last %}
UNION ALL
{% endif %}
{% endfor %}
