{% from "diff/_cells.sql" import hashed_rows %}
{# Each later query pays for these columns, so the partition is a number: NULL for a special one. #}
CREATE TEMP TABLE row_hashes
{% if kms_key %}
OPTIONS (kms_key_name = {{ kms_key | string }})
{% endif %}
AS
SELECT row_hash, key_hash, SAFE_CAST(partition_id AS INT64) AS partition_number
FROM (
{{ hashed_rows(side) }}
)
