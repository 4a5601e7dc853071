"""Finds a sample's chain of callers from its registers and its stack."""
