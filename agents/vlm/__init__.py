"""Vision-language models as agents."""
