"""Brings what earlier releases stored up to date as it is loaded. The files are not rewritten."""
