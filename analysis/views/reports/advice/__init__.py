"""The report of `advise`."""
