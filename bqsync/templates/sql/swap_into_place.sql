ALTER TABLE {{ staging | identifier }} RENAME TO {{ name | identifier }}
