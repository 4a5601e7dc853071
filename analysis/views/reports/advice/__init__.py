"""Builds the report of `advise`."""
