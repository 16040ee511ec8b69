"""Speed beside the peers. `python -m benchmarks` gives every figure of docs/speed.md."""
