"""Lineage, usage, profiles and impact, from job history."""
