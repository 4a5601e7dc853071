"""Builds the report of each kind of stored document."""
