"""`relay run`: one command over a grid of seeds, models and options, from a YAML file."""
