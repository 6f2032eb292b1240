SELECT table_id, last_modified_time, row_count
FROM {{ dataset.child("__TABLES__") | identifier }}
