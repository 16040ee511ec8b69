"""Sites, the tensors inside an agent, and the shape of an edit to them."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, Protocol

from agents.token_choices import parse_tokens
from relay_env.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

GROUPS = ("vision", "question")
"""The tokens of the views, and all that follows the last of them."""


@dataclass(frozen=True)
class Site:
    """A named vector that can be read and written. An agent lists its sites in running order."""

    name: str
    kind: str
    width: int
    layer: int = 0
    index: int = 0
    tokens: bool = False
    persists: bool = False

    @property
    def columns(self) -> slice:
        """Its part of a tensor that it shares with the other sites of its layer and kind."""
        return slice(self.index * self.width, (self.index + 1) * self.width)


class Seen(dict[str, "Tensor"]):
    """The sites that an edit asked to read, each (tokens, width) in fp32."""

    def __init__(self) -> None:
        super().__init__()
        self._joined: dict[tuple[str, ...], Tensor] = {}

    def joined(self, sites: tuple[str, ...]) -> "Tensor":
        """The sites side by side, (tokens, total width), on the device of the last one."""
        import torch

        if sites not in self._joined:
            device = self[sites[-1]].device
            self._joined[sites] = torch.cat([self[site].to(device) for site in sites], dim=-1)
        return self._joined[sites]


class Edit(Protocol):
    """A pure function of a site's tensor and of sites read earlier. Results may be reused.

    A language model calls it once a site for all the answers of a pass, under `torch.vmap`; if it
    branches on its values, then once for each answer. An edit that only adds fixed vectors may also
    offer them as `shifts`, a mapping from site to vector. An agent can then apply many such edits
    in one operation. An edit with a method `check(agent)` may refuse the agent before a run starts.
    """

    @property
    def writes(self) -> Collection[str]: ...

    @property
    def reads(self) -> Collection[str]: ...

    def __call__(self, site: str, z: "Tensor", seen: Seen) -> "Tensor":
        """The new value of `z`, which is (tokens, width) in fp32."""


@dataclass(frozen=True, eq=False)
class Placed:
    """An edit, and the tokens that it applies to. Sites without tokens ignore `tokens`.

    `tokens` is a name such as `last` or `question`, or a span such as `frame:0` or `token:-8:-2`.
    """

    edit: Edit
    tokens: str = "last"

    def __post_init__(self) -> None:
        parse_tokens(self.tokens)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Placed) and (self.edit is other.edit) and self.tokens == other.tokens
        )

    def __hash__(self) -> int:
        return hash((id(self.edit), self.tokens))


def require_sites(sites: Mapping[str, Site], names: Iterable[str]) -> None:
    for name in names:
        if name not in sites:
            near = get_close_matches(name, list(sites), n=1)
            hint = f"the nearest is {near[0]!r}" if near else f"it has {len(sites)} sites"
            raise InputError(f"the agent has no site {name!r}; {hint}")


def require_suited(agent: Any, edit: Edit) -> None:
    require_fit(agent.sites, edit)
    if check := getattr(edit, "check", None):
        check(agent)


def require_fit(sites: Mapping[str, Site], edit: Edit) -> None:
    """Refuse an edit that names unknown sites, or that reads a site which comes too late."""
    require_sites(sites, [*edit.writes, *edit.reads])
    for name, vector in getattr(edit, "shifts", {}).items():
        if vector.shape != (sites[name].width,):
            raise InputError(
                f"site {name} has width {sites[name].width}, but the edit's vector has shape "
                f"{tuple(vector.shape)}"
            )
    if edit.reads and edit.writes:
        place = {name: number for number, name in enumerate(sites)}.__getitem__
        read, write = max(edit.reads, key=place), min(edit.writes, key=place)
        together = (sites[read].layer, sites[read].kind) == (sites[write].layer, sites[write].kind)
        if together or place(read) > place(write):
            raise InputError(f"an edit cannot read {read}, which does not run before {write}")
