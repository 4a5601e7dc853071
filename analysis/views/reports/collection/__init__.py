"""Builds the report of many results, which `matrix` and `report` write."""
