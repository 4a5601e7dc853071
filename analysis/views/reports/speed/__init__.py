"""Builds the report of `speed`."""
