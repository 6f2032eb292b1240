"""`bqsync cutover`: a last sync, a proof, a check that the source is at rest, and the detach."""
