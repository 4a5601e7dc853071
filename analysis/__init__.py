"""What it means: results, statistics, verdicts and reports. Starts no process, needs no root."""
