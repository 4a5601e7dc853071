"""Turns a scenario's trials into its result."""
