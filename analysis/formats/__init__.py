"""Defines the stored documents, and the folders that hold them."""
