"""From a sample's registers and stack to its chain of callers."""
