"""Follows each scenario from night to night, and finds the changes and the failures."""
