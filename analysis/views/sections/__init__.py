"""Builds the sections that several reports share."""
