"""Gathers many results, and works out the effect of each key that differs between them."""
