{# A condition on job history: BigQuery reports that the job read or wrote one of `datasets`. #}
{% set names = datasets | map("string") | join(", ") %}
  (
    CONCAT(destination_table.project_id, '.', destination_table.dataset_id) IN ({{ names }})
    OR EXISTS (
      SELECT 1 FROM UNNEST(referenced_tables) AS used
      WHERE CONCAT(used.project_id, '.', used.dataset_id) IN ({{ names }})
    )
  )
