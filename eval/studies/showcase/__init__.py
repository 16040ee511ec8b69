"""`relay showcase`, which `make demo` runs: write a belief into a model, and watch the team."""
