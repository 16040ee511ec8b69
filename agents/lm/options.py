"""How a language model plays."""

import hashlib
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np

from agents.lm.wording import Wording
from agents.protocol import Request, Sampling
from relay_env.errors import InputError
from relay_runs.bounds import Checked, within
from relay_runs.keys import require_address

SCAFFOLD_OPTIONS = ("reasoning", "reasoning_tokens", "steer_during")
SERVER_OPTIONS = ("base_url", "token_budget", "concurrency", "retries", "timeout")
"""They say how a chat agent's server is used. None is stored, and a resumed run may change any."""


@dataclass(frozen=True)
class VLMOptions(Checked):
    """How a text model or a vision-language model is loaded, shown its views and read out."""

    control: Literal["decision", "primitive"] = "decision"
    """decision: a script walks and the model answers its role's question. primitive: the model
    picks every action."""
    readout: Literal["score", "generate"] = "score"
    """score: compare the options' logits. generate: write a JSON reply and parse it."""
    frames: Annotated[int, within(1, 256)] = 2
    """How many of its latest distinct views the model is shown, under the window memory."""
    frame_size: Annotated[int, within(44, 2048)] = 256
    """The side of a frame in pixels."""
    video: bool = False
    """Pass the frames as one video, not as images. This takes the reference path."""
    temperature: Annotated[float, within(0)] = 0.0
    """0 takes the likeliest option; above 0, the scored options are sampled."""
    reply_temperature: Annotated[float, within(0)] = 0.0
    """For all that the model writes: replies, reasoning and notes. 0 takes the likeliest token;
    above 0, tokens are sampled."""
    reply_top_p: Annotated[float, within(0, 1, above=True)] = 1.0
    """Sample only among the fewest likeliest tokens whose probability reaches this."""
    reply_seed: Annotated[int, within(0)] = 0
    """Picks the samples. With the same seed, a reply is the same in any batch and on a resume."""
    max_new_tokens: Annotated[int, within(1, 100_000)] = 24
    """The longest reply under the generate read-out, or from a chat agent, with no thought."""
    thinking_tokens: Annotated[int, within(0, 1_000_000)] = 8192
    """Further tokens for a reply that reaches its limit while the model is still thinking, or
    before a chat agent has answered. 0 allows none."""
    engine: Literal["fast", "reference"] = "fast"
    """reference runs one plain forward pass for each condition."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:1, mps and so on. Under auto, or a list such as cuda:0,cuda:1, a model
    that is too large for one GPU is shared out among them."""
    dtype: Literal["auto", "split", "mixed", "float32", "bfloat16", "float16"] = "auto"
    """split holds the weights in 16 bits, and gives float32's answers. auto is split on a GPU that
    has bfloat16, and float32 elsewhere. mixed runs the vision tower in bfloat16, and bfloat16 and
    float16 the whole model; their rounding can hide a small effect."""
    revision: str | None = None
    """The hub revision to load. The name MODEL@REVISION says the same."""
    obs: Literal["pixels", "text", "both"] | None = None
    """Show each view as a picture, in the world's words, or as both. By default a model that takes
    pictures gets pixels, unless the world is one of words, and a text model gets text."""
    memory: Literal["window", "all", "notes"] | None = None
    """window: the latest --frames views. all: every view. notes: the model keeps a short note, and
    old views go. A command takes the world's own by default, and `agents.load` the window."""
    prompt_format: Literal["auto", "chat", "plain"] = "auto"
    """chat: a turn in the model's chat template. plain: bare text, as a base model needs even if
    its tokenizer has a template. auto is chat wherever there is one."""
    prompts: str | None = None
    """A YAML file that rewords the briefing and the questions. A run keeps its content."""
    reasoning: Literal["none", "chain", "perspective"] = "none"
    """chain: the model thinks aloud, then answers. perspective: it lists the facts, rewrites them
    as each character of the question knows them, and answers the plain question from the last."""
    reasoning_tokens: Annotated[int, within(1, 100_000)] = 256
    """The longest note, chain of thought or list of facts."""
    steer_during: Literal["answer", "reasoning", "both"] = "answer"
    """With --reasoning, whether edits apply at the answer, while the model reasons, or both."""
    restate_chain: bool = False
    """Put a local model's chain of thought into a new prompt, as for a chat agent. By default the
    question follows the chain as a second turn, which reuses its cache."""
    base_url: str | None = field(default=None, repr=False)
    """The server of --agent chat:MODEL, such as http://127.0.0.1:8000/v1. By default it is
    OPENAI_BASE_URL. The key comes from OPENAI_API_KEY."""
    token_budget: Annotated[int | None, within(0)] = None
    """Stop once the run folder's chat requests have used this many tokens. Nothing is lost."""
    concurrency: Annotated[int, within(1, 256)] = 8
    """Chat requests in flight."""
    retries: Annotated[int, within(0, 100)] = 5
    """How often a chat request is tried again, after ever longer waits."""
    timeout: Annotated[float, within(0, 86_400, above=True)] = 600.0
    """Seconds of silence after which a chat request is given up."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.prompts is not None:  # from here on it is the content, which reads as itself
            object.__setattr__(self, "prompts", Wording.read(self.prompts).text)
        require_address(self.base_url)
        if self.steer_during != "answer" and self.reasoning == "none":
            raise InputError(f"--steer-during {self.steer_during} needs --reasoning")
        Sampling(self.reply_temperature, self.reply_top_p)  # refuses a top-p with no temperature

    def sampling_for(self, request: Request, prompt: object) -> tuple[Sampling, int]:
        """How the reply to a request is sampled, and its seed, which is 0 for a greedy one.

        Args:
            request: Its own `sampling` comes before these options.
            prompt: Plain data that stands for what is shown. Each prompt gets noise of its own,
                which is the same under every edit.
        """
        sampling = request.sampling or Sampling(self.reply_temperature, self.reply_top_p)
        if not sampling.temperature:
            return sampling, 0
        chosen = int(self.reply_seed), np.ravel(request.seed).tolist(), prompt
        return sampling, int(hashlib.sha256(repr(chosen).encode()).hexdigest(), 16)

    @property
    def windowed(self) -> bool:
        """Whether only the latest `frames` views are kept."""
        return self.memory in (None, "window")

    @property
    def scaffolded(self) -> bool:
        """Whether the model writes anything before it answers."""
        return self.memory == "notes" or self.reasoning != "none"

    @property
    def identity(self) -> dict[str, Any]:
        """The options that are in use, by name, as part of an agent's identity."""
        # A scaffold says itself what became of `restate_chain`.
        unused = (*SERVER_OPTIONS, "restate_chain", *(() if self.scaffolded else SCAFFOLD_OPTIONS))
        return {
            name: value
            for name, value in vars(self).items()
            if value is not None and name not in unused
        }
