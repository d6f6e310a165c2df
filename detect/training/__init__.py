"""One training run from start to finish: its directory, resuming, and its report."""
