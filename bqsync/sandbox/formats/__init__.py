"""Rows as files and as API replies, losing what BigQuery loses on the way."""
