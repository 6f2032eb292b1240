"""Cloud Storage: buckets and objects in memory, and their JSON API."""
