"""`relay dissociate`: write a belief and another fact in turn, and see which answers change."""
