"""Plans and results as text, SQL, JSON, Markdown and HTML."""
