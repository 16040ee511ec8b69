"""Stories with two endings, generated or from a user's file, and unpaired questions on stories."""

from relay_env.stories.choices import MultipleChoice
from relay_env.stories.generator import generated
from relay_env.stories.story import TWINS, Query, Story
from relay_env.stories.trials import Trial, trials_of

__all__ = ["TWINS", "MultipleChoice", "Query", "Story", "Trial", "generated", "trials_of"]
