"""Defines the changes that `advise` can try, and how each alters a scenario and the configs."""
