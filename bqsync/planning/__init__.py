"""From what was read and compared to a guarded plan. It makes no call of its own."""
