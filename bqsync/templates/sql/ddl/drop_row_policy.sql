DROP ROW ACCESS POLICY IF EXISTS {{ policy | identifier }} ON {{ name | identifier }}
