"""A local stand-in for BigQuery, Cloud Storage and Cloud Logging."""

from bqsync.sandbox.conditions.faults import Fault
from bqsync.sandbox.conditions.usage import Call
from bqsync.sandbox.serving import Sandbox, serve

__all__ = ["Call", "Fault", "Sandbox", "serve"]
