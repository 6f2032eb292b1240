{# Part of a WHERE clause. `allowed` and `denied` are the names of parameters. #}
{% for name in allowed %}
  {{ "AND (" if loop.first else "  OR " }}LOWER(IFNULL({{ user }}, '')) LIKE @{{ name }}{{ ")" if loop.last else "" }}
{% endfor %}
{% for name in denied %}
  AND LOWER(IFNULL({{ user }}, '')) NOT LIKE @{{ name }}
{% endfor %}
