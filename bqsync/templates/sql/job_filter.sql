{# The WHERE clause of a query on job history. #}
{% if lookback_days %}
WHERE creation_time >= TIMESTAMP_SUB(@since, INTERVAL {{ lookback_days }} DAY)
  -- A continuous query may have started long before the window.
  AND (creation_time >= @since OR end_time IS NULL OR end_time >= @since)
{% else %}
WHERE creation_time >= @since
{% endif %}
  AND creation_time < @until
  AND NOT STARTS_WITH(job_id, {{ refresh_prefix | string }})
  AND NOT EXISTS (SELECT 1 FROM UNNEST(labels) AS label WHERE label.key = {{ own_label | string }})
{% with user = "COALESCE(NULLIF(user_email, ''), principal_subject)" %}
{% include "user_filter.sql" %}
{% endwith %}
