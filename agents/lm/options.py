"""How a language model plays."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, get_args, get_type_hints

from agents.lm.wording import Wording
from relay_env.errors import InputError, require_choice, require_int
from relay_runs.keys import require_address

SCAFFOLD_OPTIONS = ("reasoning", "reasoning_tokens", "steer_during")
SERVER_OPTIONS = ("base_url", "token_budget", "concurrency", "retries", "timeout")
"""They say how a chat agent's server is used. None is stored, and a resumed run may change any."""


@dataclass(frozen=True)
class VLMOptions:
    """How a text model or a vision-language model is loaded, shown its views and read out."""

    control: Literal["decision", "primitive"] = "decision"
    """decision: a script walks and the model answers its role's question. primitive: the model
    picks every action."""
    readout: Literal["score", "generate"] = "score"
    """score: compare the options' logits. generate: write a JSON reply and parse it."""
    frames: int = 2
    """How many of its latest distinct views the model is shown, under the window memory."""
    frame_size: int = 256
    """The side of a frame in pixels."""
    video: bool = False
    """Pass the frames as one video, not as images. This takes the reference path."""
    temperature: float = 0.0
    """0 takes the likeliest option; above 0, options are sampled. Replies are always greedy."""
    max_new_tokens: int = 24
    """The longest reply under the generate read-out, or from a chat agent, with no thought."""
    thinking_tokens: int = 8192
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
    reasoning_tokens: int = 256
    """The longest note, chain of thought or list of facts."""
    steer_during: Literal["answer", "reasoning", "both"] = "answer"
    """With --reasoning, whether edits apply at the answer, while the model reasons, or both."""
    base_url: str | None = field(default=None, repr=False)
    """The server of --agent chat:MODEL, such as http://127.0.0.1:8000/v1. By default it is
    OPENAI_BASE_URL. The key comes from OPENAI_API_KEY."""
    token_budget: int | None = None
    """Stop once the run folder's chat requests have used this many tokens. Nothing is lost."""
    concurrency: int = 8
    """Chat requests in flight."""
    retries: int = 5
    """How often a chat request is tried again, after ever longer waits."""
    timeout: float = 600.0
    """Seconds of silence after which a chat request is given up."""

    def __post_init__(self) -> None:
        hints = get_type_hints(VLMOptions)
        for name in ("control", "readout", "engine", "dtype", "reasoning", "steer_during"):
            require_choice(name, getattr(self, name), get_args(hints[name]))
        require_choice("prompt_format", self.prompt_format, get_args(hints["prompt_format"]))
        require_choice("obs", self.obs, (None, "pixels", "text", "both"))
        require_choice("memory", self.memory, (None, "window", "all", "notes"))
        if self.prompts is not None:  # from here on it is the content, which reads as itself
            object.__setattr__(self, "prompts", Wording.read(self.prompts).text)
        require_address(self.base_url)
        require_int("frames", self.frames, 1, 256)
        require_int("frame_size", self.frame_size, 44, 2048)
        require_int("max_new_tokens", self.max_new_tokens, 1, 100_000)
        require_int("thinking_tokens", self.thinking_tokens, 0, 1_000_000)
        require_int("reasoning_tokens", self.reasoning_tokens, 1, 100_000)
        require_int("concurrency", self.concurrency, 1, 256)
        require_int("retries", self.retries, 0, 100)
        if self.token_budget is not None:
            require_int("token_budget", self.token_budget, 0)
        if not 0 < self.timeout <= 86_400:
            raise InputError(f"timeout must be above 0 and at most a day, not {self.timeout}")
        if self.steer_during != "answer" and self.reasoning == "none":
            raise InputError(f"--steer-during {self.steer_during} needs --reasoning")
        if not 0 <= self.temperature < math.inf:
            raise InputError(f"temperature must be 0 or more, not {self.temperature}")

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
        unused = SERVER_OPTIONS if self.scaffolded else SERVER_OPTIONS + SCAFFOLD_OPTIONS
        return {
            name: it for name, it in vars(self).items() if it is not None and name not in unused
        }
