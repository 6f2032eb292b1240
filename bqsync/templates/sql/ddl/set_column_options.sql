ALTER {{ noun }} {{ name | identifier }}
{% for column, options in columns.items() %}
ALTER COLUMN {{ column | identifier }} SET OPTIONS ({% for key, value in options.items() %}{{ key }} = {{ value }}{{ ", " if not loop.last }}{% endfor %}){{ "," if not loop.last }}
{% endfor %}
