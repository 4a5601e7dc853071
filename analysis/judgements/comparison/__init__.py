"""Judges the variants of a comparison against their baseline."""
