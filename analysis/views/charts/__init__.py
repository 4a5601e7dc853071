"""Lays out the charts and flame graphs. The templates in `render/` draw them."""
