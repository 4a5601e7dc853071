"""`make bench`: the lab against its own targets, as ratios measured side by side."""
