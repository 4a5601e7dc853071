"""Reaches machines, locks them, runs programs on them and reads their state."""
