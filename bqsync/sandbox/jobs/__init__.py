"""Jobs: their life cycle, and what each kind does to tables and buckets."""
