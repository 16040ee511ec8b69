"""Stories with two endings: generated ones, and those in a user's file."""

from relay_env.stories.generator import generated
from relay_env.stories.story import TWINS, Query, Story

__all__ = ["TWINS", "Query", "Story", "generated"]
