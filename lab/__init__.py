"""Doing it: the command line, machines, runners, the programs driven, and the trial."""
