"""Saved plans: what they hold, their file, and the review by which `apply` keeps to them."""
