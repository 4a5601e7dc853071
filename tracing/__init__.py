"""Where CPU time goes: capture, then stacks, then categories, then a profile."""
