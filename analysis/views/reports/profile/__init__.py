"""The report of `profile`."""
