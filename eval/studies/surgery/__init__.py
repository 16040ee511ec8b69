"""`relay surgery`: read the belief of a trained agent, overwrite it, and watch what it does."""
