"""The stored documents, and the folders that hold them."""
