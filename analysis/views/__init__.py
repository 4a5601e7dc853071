"""Documents for a reader: the terminal, pages, flame graphs and exports."""
