"""Windows, meters, trials, and the scheduler that starts their tunnels in batches."""
