{{ verb }} {{ role | identifier }} ON {{ noun }} {{ name | identifier }}
{{ "TO" if verb == "GRANT" else "FROM" }} {% for member in members %}{{ (member if ":" in member else "specialGroup:" ~ member) | string }}{{ ", " if not loop.last }}{% endfor %}
