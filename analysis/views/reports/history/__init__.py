"""Builds the report of `history` and `nightly`."""
