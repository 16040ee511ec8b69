"""`relay train`: each method as a command that fills a run folder."""
