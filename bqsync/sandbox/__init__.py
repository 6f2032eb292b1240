"""A local stand-in for BigQuery and Cloud Storage."""
