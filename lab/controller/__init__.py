"""Handles the terminal, signals and programs of the machine on which the command was typed."""
