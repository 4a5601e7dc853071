"""Runners provide topologies. `NAME.py` has the `RUNNER` of a row in scenarios/runners.py."""
