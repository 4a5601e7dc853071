"""The traffic that crosses a tunnel while it is measured. `workload.py` has the interface."""
