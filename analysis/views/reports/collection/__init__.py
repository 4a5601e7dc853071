"""The report of many results, which `matrix` and `report` write."""
