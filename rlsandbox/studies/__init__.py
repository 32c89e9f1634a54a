"""Studies: each expands into jobs for the one runner, and then reads their results."""
