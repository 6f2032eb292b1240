"""What bqsync stores: the ledger, labels and backups. See docs/reference/stored-formats.md."""
