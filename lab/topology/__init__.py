"""Places the ends of a tunnel: it defines nodes, their cores, and the links between them."""
