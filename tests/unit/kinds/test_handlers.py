"""Every kind of object has a handler in the file of its name."""

import pytest

from bqsync.config.parsers import KINDS
from bqsync.kinds import Handler, handler
from bqsync.model.objects import Kind


@pytest.mark.parametrize("kind", sorted({*Kind} - {Kind.DATASET, Kind.BUCKET}))
def test_a_handler_has_what_its_kind_needs(kind):
    needed = ["desired"]
    needed += ["plan", "differences"] if kind in KINDS.values() else []
    if kind in KINDS.values() and kind.namespace is not Kind.TABLE:
        needed += ["listing", "get", "delete"]

    own = type(handler(kind))
    assert [name for name in needed if getattr(own, name) is getattr(Handler, name)] == []
