"""Job history: seeded jobs, their audit log entries, and Cloud Logging's API."""
