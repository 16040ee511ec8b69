"""For vision-language models: adding a family, and keeping frames' features on disk."""
