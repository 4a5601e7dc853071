"""Installs, fetches and builds what the lab needs on first use, and keeps it in a cache."""
