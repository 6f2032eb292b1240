"""Prove that each destination equals its source, without writing or trusting the ledger."""

from bqsync.verification.verifier import verify

__all__ = ["verify"]
