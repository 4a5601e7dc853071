"""Where the ends of a tunnel stand: nodes, their cores, and the links between them."""
