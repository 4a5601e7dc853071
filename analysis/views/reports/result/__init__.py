"""The report of `run`."""
