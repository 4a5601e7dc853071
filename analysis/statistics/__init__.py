"""Computes confidence intervals, ratios and change points."""
