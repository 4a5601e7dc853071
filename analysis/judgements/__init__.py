"""Works out what the figures mean: summaries, bottlenecks, verdicts, findings and history."""
