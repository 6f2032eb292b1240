ALTER TABLE {{ name | identifier }} SET DEFAULT COLLATE {{ collation | string }}
