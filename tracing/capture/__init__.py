"""Holds the sampler, which runs on the measured machine, and the reader of its output."""
