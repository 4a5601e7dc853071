"""Holds the work of each command once its flags are parsed: measuring, and saving the result."""
