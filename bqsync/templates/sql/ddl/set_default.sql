ALTER TABLE {{ name | identifier }}
{% for column, default in defaults.items() %}
ALTER COLUMN {{ column | identifier }} {{ "SET DEFAULT " ~ default if default else "DROP DEFAULT" }}{{ "," if not loop.last }}
{% endfor %}
