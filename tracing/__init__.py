"""Finds where CPU time goes: it captures samples, unwinds them into stacks, gives each stack a
category, and sums them up in a profile.

A tick is one sampling period on one core, and is the unit in which samples are counted.
"""
