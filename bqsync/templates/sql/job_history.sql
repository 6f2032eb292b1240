SELECT
  job_id,
  parent_job_id,
  session_info.session_id AS session_id,
  creation_time,
  user_email,
  job_type,
  query,
  total_bytes_billed,
  error_result.reason AS error_reason,
  destination_table,
  referenced_tables
FROM {{ project | identifier }}.{{ region | identifier }}.INFORMATION_SCHEMA.JOBS
WHERE creation_time >= @since
  AND creation_time < @until
  -- A script's statements are jobs of their own. Loads and copies have no statement type.
  AND IFNULL(statement_type, '') != 'SCRIPT'
  AND NOT EXISTS (SELECT 1 FROM UNNEST(labels) AS label WHERE label.key = {{ own_label | string }})
{% with user = "user_email" %}
{% include "user_filter.sql" %}
{% endwith %}
ORDER BY creation_time, job_id
