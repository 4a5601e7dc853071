"""The kinds of tunnel. `NAME.py` has the `TUNNEL` of a row in scenarios/tunnels.py."""
