"""The ledger of what has been invalidated, and its replicas in the tiers."""
