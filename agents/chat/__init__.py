"""A model behind an OpenAI-compatible server, as an agent."""
