DROP {{ noun }} IF EXISTS {{ name | identifier }}
