"""The adapter that loads as `--agent tuned`. README.md is its card."""

ROLES = ("holder_0",)  # as a traveller, it never arrives
