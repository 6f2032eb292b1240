"""Reading, renaming and rendering SQL."""
