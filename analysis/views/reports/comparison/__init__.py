"""Builds the report of `compare`."""
