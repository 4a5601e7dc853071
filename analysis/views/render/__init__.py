"""Draws a `Report` in each medium."""
