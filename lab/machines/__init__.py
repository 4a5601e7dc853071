"""Machines and the places on them: how each is reached, linked and read."""
