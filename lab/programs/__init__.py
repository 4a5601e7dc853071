"""The programs that the lab drives: how to start each, and how to read what it says."""
