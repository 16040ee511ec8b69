"""The adapter that loads as `--agent tuned`. README.md is its card."""
