"""The machine on which the command was typed: its terminal, its signals and its own programs."""
