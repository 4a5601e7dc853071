"""Builds the report of `profile`."""
