"""What the lab installs, fetches and builds on first use, and the cache that keeps it."""
