ALTER TABLE {{ name | identifier }}
ADD PRIMARY KEY ({{ columns | map("identifier") | join(", ") }}) NOT ENFORCED
