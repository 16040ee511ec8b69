"""All that text models and vision-language models share, as agents."""
