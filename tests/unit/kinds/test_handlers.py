"""Every kind of object has a handler in the file of its name."""

import pytest

from bqsync.config.parsers import KINDS
from bqsync.kinds import Handler, handler
from bqsync.model.objects import Kind


@pytest.mark.parametrize("kind", [kind for kind in Kind if kind is not Kind.DATASET])
def test_a_handler_has_what_its_kind_needs(kind):
    needed = ["desired"]
    needed += ["plan", "differences"] if kind in KINDS.values() else []
    needed += ["listing", "get", "delete"] if kind.namespace is not Kind.TABLE else []

    own = type(handler(kind))
    assert [name for name in needed if getattr(own, name) is getattr(Handler, name)] == []
