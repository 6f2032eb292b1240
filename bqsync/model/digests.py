"""Short digests, for names and for the ledger."""

import hashlib


def digest(*values: object, length: int = 16) -> str:
    text = "\n".join(map(str, values))
    return hashlib.sha256(text.encode()).hexdigest()[:length]
