"""Memory and reasoning around a language agent, whether it runs here or behind a server."""

from agents.replies import Reply
from agents.scaffolds.agent import Scaffolded
from agents.scaffolds.drafts import Writer

__all__ = ["Reply", "Scaffolded", "Writer"]
