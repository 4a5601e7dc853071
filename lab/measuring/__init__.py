"""From a pair of endpoints to a figure: the tunnel, its traffic, slices and trials."""
