"""One module or package for each command. None imports another."""
