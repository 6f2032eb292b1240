{# A second run of the script passes if the first stopped at this table, or was its last writer. #}
ASSERT NOT EXISTS (
  SELECT 1 FROM {{ name.parent.child("__TABLES__") | identifier }}
  WHERE table_id = {{ name.name | string }} AND last_modified_time != {{ modified_ms }}
    AND last_modified_time > IFNULL((
      SELECT IF(record = 'intent', UNIX_MILLIS(CURRENT_TIMESTAMP()), UNIX_MILLIS(recorded_at))
      FROM {{ ledger | identifier }}
      WHERE run = {{ run | string }}
      ORDER BY recorded_at DESC
      LIMIT 1
    ), 0)
) AS {{ message | string }}
