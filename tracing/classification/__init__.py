"""Decides which category a stack's CPU time belongs to."""
