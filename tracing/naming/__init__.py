"""From an address to the name of its function."""
