"""Models how OpenVPN interprets a pair of configs. Start reading at `scenarios.config`."""
