{# With `datasets`, this reads one project's jobs from the organization's view, which has no SQL. #}
SELECT
  job_id,
  parent_job_id,
  session_info.session_id AS session_id,
  creation_time,
  end_time,
  continuous,
  user_email,
  principal_subject,
  job_type,
  statement_type,
  {{ "'' AS query" if datasets else "query" }},
  query_dialect,
  labels,
  cache_hit,
  total_bytes_billed,
  error_result.reason AS error_reason,
  destination_table,
  referenced_tables
FROM {{ project | identifier }}.{{ region | identifier }}.INFORMATION_SCHEMA.{{ "JOBS_BY_ORGANIZATION" if datasets else "JOBS" }}
{% include "job_filter.sql" %}
{% if datasets %}
  AND project_id = @project
  AND
{% include "job_uses_datasets.sql" %}
{% endif %}
{% if by_name %}
  AND REGEXP_CONTAINS(query, @names)
{% endif %}
ORDER BY creation_time, job_id
