DELETE FROM {{ table | identifier }} AS _row
WHERE {{ condition }}
