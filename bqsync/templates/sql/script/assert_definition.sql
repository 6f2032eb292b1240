{# DDL may store a definition with other white space or parentheses around it. #}
{% set noun = "routine" if kind == "routine" else "view" %}
ASSERT NOT EXISTS (
  SELECT 1 FROM {{ name.parent | identifier }}.INFORMATION_SCHEMA.{{ noun | upper }}S
  WHERE {{ "routine" if noun == "routine" else "table" }}_name = {{ name.name | string }}
    AND TRIM({{ noun }}_definition, ' \n();') NOT IN (
{% for text in texts %}
      TRIM({{ text | string }}, ' \n();'){{ "" if loop.last else "," }}
{% endfor %}
    )
) AS {{ message | string }}
