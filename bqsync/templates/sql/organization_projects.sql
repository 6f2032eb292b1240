{# A row for each day on which a project ran jobs: any, or only those that use `datasets`. #}
SELECT
  project_id,
  MAX(creation_time) AS last_job,
  LOGICAL_OR(uses_datasets) AS uses_datasets
FROM (
SELECT
  project_id,
  creation_time,
  DATE(creation_time, 'UTC') AS day,
{% include "job_uses_datasets.sql" %}
  AS uses_datasets
FROM {{ project | identifier }}.{{ region | identifier }}.INFORMATION_SCHEMA.JOBS_BY_ORGANIZATION
{% include "job_filter.sql" %}
) AS job
{% if not every_project %}
WHERE job.uses_datasets
{% endif %}
GROUP BY project_id, day
ORDER BY project_id, last_job
