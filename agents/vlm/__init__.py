"""What only vision-language models need: their families, and their frames' features on disk."""
