ALTER TABLE {{ name | identifier }}
ALTER COLUMN {{ column | identifier }} DROP NOT NULL
