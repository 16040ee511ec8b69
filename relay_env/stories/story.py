"""One story with two endings, and how it is put to an agent."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_env.pairs import CELLS, Clip, Pair, Quiz
from relay_env.world import Frame, Question, Turn, View, family_seed

TWINS = ("seen", "unseen")
KINDS = ("belief", "action", "reality")
NOT_ACTION = "not action"
ROLE = "reader"
_LARGEST_SIDE = 2048  # pixels; no model is given more


@dataclass(frozen=True)
class Query:
    """A question, with its right answer after each ending.

    Reality is the same after both. There `seen` is the right answer, and `unseen` a wrong one.
    `plain` asks the same with no mind in it, where that can be done.
    """

    text: str
    seen: str
    unseen: str
    plain: str = ""


@dataclass(frozen=True)
class Story:
    """A story in which a character learns of a change (`seen`), or does not (`unseen`).

    Attributes:
        name: Names the pair in its rows.
        family: Stories of one family are never split apart.
        text: The part that the twins share.
        endings: By twin.
        queries: By kind: `belief`, `action`, `not action`, and perhaps `reality`.
        briefing: It stands before the story.
        chain: The characters whose nested belief is asked about, outermost first.
        images: By twin, the file of a picture that goes with the ending.
        lettered: The answers are listed as A and B. If not, each is a word, and is said itself.
        factors: Plain values that go into its rows.
    """

    name: str
    family: int
    text: str
    endings: Mapping[str, str]
    queries: Mapping[str, Query]
    briefing: str = "Read the story, and answer the question."
    chain: tuple[str, ...] = ()
    images: Mapping[str, bytes] = field(default_factory=dict)
    lettered: bool = True
    factors: Mapping[str, Any] = field(default_factory=dict)

    @property
    def kinds(self) -> list[str]:
        """The kinds of question on which it is scored."""
        return [kind for kind in KINDS if kind in self.queries]

    def views(self, twin: str) -> Clip:
        """The story, and then the twin's ending."""
        ending = View.of_text(self.endings[twin])
        if self.images:
            ending = replace(ending, array=read_image(self.images[twin]), draw=_resized)
        views = (View.of_text(self.text), ending)
        return tuple(replace(view, truth={"belief": twin == "seen"}) for view in views)

    def question(self, kind: str, flipped: bool = False) -> Question:
        """The seen twin's answer is offered first, unless `flipped`.

        As with No and Yes, option 1 is the one that a prompt names first.
        """
        query = self.queries[kind]
        first, second = (query.unseen, query.seen) if flipped else (query.seen, query.unseen)
        text, options = query.text, (second, first)
        if self.lettered:
            text, options = f"{text}\nA. {first}\nB. {second}\n", ("B", "A")
        chain = () if kind == "reality" else self.chain
        return Question(
            text, briefing=self.briefing, options=options, chain=chain, plain=query.plain
        )

    def answer(self, kind: str, twin: str, flipped: bool = False) -> int:
        """The index of the right option of `question(kind, flipped)`."""
        seen = kind == "reality" or (twin == "seen") != (kind == NOT_ACTION)
        return int(seen != flipped)

    def pair(self, flipped: bool = False) -> Pair:
        """For the routing test, whose cells are both orders under the action and its negation.

        `flipped` is the order of the belief question.
        """
        cells = [self.question("action" if rule > 0 else NOT_ACTION, o < 0) for o, rule in CELLS]
        quiz = Quiz(self.question("belief", flipped), tuple(cells))
        turns = dict.fromkeys(("decision", "primitive"), Turn(cells[0], (0, 1)))
        seen, unseen = map(self.views, TWINS)
        return Pair(self.name, self.family, seen, unseen, turns, quiz=quiz)

    def probed_pair(self) -> Pair:
        """The belief question's order varies by story, or a probe could read the answer's place."""
        return self.pair(flipped=family_seed(self.name) % 2 == 1)


def read_image(data: bytes) -> Frame:
    """Upright and in RGB, with white behind anything transparent."""
    from PIL import Image, ImageOps

    with Image.open(io.BytesIO(data)) as file:
        image = ImageOps.exif_transpose(file).convert("RGBA")
    image.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image))[..., :3]


def _resized(array: NDArray[np.uint8], size: int) -> Frame:
    """Padded to a square, so that nothing is cut off or stretched."""
    from PIL import Image, ImageOps

    return np.array(ImageOps.pad(Image.fromarray(array), (size, size), color="white"))
