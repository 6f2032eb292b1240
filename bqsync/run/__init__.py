"""Run a sync: read, compare, plan and guard, then take the leases and carry the plan out."""
