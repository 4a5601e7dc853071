"""The kinds of tunnel."""
