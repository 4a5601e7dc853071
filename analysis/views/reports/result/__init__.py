"""Builds the report of `run`."""
