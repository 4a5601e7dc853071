"""What the figures mean: summaries, bottlenecks, verdicts, findings and history."""
