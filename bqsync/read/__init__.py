"""Read both sides into values, and each source table as its rules and instant show it."""
