{% if options %}
OPTIONS (
{% for key, value in options.items() %}
  {{ key }} = {{ value }}{{ "," if not loop.last }}
{% endfor %}
)
{% endif %}
