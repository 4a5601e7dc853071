"""The report of `speed`."""
