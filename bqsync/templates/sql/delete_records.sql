{# Naming each row means that no row which another run appends meanwhile can be lost. #}
DELETE FROM {{ ledger | identifier }}
WHERE id IN ({{ ids | map("string") | join(", ") }})
