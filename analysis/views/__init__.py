"""Presents results to a reader: in the terminal, as pages, as flame graphs and as exports."""
