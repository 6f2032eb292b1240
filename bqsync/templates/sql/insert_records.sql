INSERT INTO {{ ledger | identifier }}
  (id, recorded_at, version, record, run, kind, source, destination, details, partitions)
VALUES
{% for row in rows %}
  (GENERATE_UUID(), CURRENT_TIMESTAMP(), {{ version }}, {{ row | map("string") | join(", ") }}){{ "" if loop.last else "," }}
{% endfor %}
