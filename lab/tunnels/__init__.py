"""Implements the tunnels. `NAME.py` has the `TUNNEL` of a row in scenarios/tunnels.py."""
