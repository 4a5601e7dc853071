"""Intervals, ratios and change points."""
