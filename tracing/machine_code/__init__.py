"""Reads programs as files: their architecture, their ELF structure and their instructions."""
