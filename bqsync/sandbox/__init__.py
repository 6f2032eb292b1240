"""A local stand-in for BigQuery, Cloud Storage and Cloud Logging."""

from typing import TYPE_CHECKING, Any

from bqsync.sandbox.conditions.faults import Fault
from bqsync.sandbox.conditions.usage import Call

if TYPE_CHECKING:
    from bqsync.sandbox.serving import Sandbox, serve

__all__ = ["Call", "Fault", "Sandbox", "serve"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    from bqsync.sandbox import serving

    return getattr(serving, name)
