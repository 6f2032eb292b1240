SELECT
  entry.timestamp,
  entry.protopayload_auditlog.authenticationInfo.principalEmail AS principal,
  entry.protopayload_auditlog.resourceName AS resource_name,
  entry.protopayload_auditlog.metadataJson AS metadata
FROM {{ table | identifier }} AS entry
WHERE entry.timestamp >= @since
  AND entry.timestamp < @until
{% if is_sharded %}
  AND _TABLE_SUFFIX BETWEEN @first_shard AND @last_shard
{% endif %}
  AND entry.protopayload_auditlog.serviceName = 'bigquery.googleapis.com'
{% with user = "entry.protopayload_auditlog.authenticationInfo.principalEmail" %}
{% include "user_filter.sql" %}
{% endwith %}
ORDER BY entry.timestamp
