"""Keep a backup of each object that a run changes, list the backups, and restore them."""
