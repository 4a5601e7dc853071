"""The report of `history` and `nightly`."""
