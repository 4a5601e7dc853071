"""Finds the name of the function at an address, also in stripped programs."""
