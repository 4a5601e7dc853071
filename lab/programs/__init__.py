"""Starts the programs that the lab uses, and parses their output."""
