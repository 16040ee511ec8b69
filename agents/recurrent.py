"""Small convolutional policies with a GRU, an LSTM or no memory, as Agents."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from agents.checkpoint import Checkpoint
from agents.checksums import checksum
from agents.network import NetworkAgent, State
from relay_env import InputError, View
from relay_env.errors import require_choice
from relay_env.outside.views import SMALLEST_PICTURE
from relay_env.outside.world import OutsideWorld

Core = Literal["gru", "lstm", "memoryless"]

_FEATURES = 128
_WIDTHS = {"gru": 256, "lstm": 224, "memoryless": 256}  # about 0.4M parameters each
_POOLED = 4
_UNBOUNDED = 16  # symbols in a channel whose space states no bound
_SMALL_SIDE = 5
_PLACED, _ANYWHERE = 6, 18
_LOUDER = 6  # or the many placed features would drown the few others


@dataclass(frozen=True)
class Architecture:
    """`shape` is (rows, columns, channels). `codes` counts each channel's symbols; RGB has none.

    A grid is `centred` on its viewer if its last channel marks the viewer, as in our worlds. A
    small one is read `whole`, with each symbol of each cell as an input of its own.
    """

    core: Core
    shape: tuple[int, ...]
    codes: tuple[int, ...]
    actions: int
    centred: bool = True
    whole: bool = False

    def __post_init__(self) -> None:
        require_choice("the architecture", self.core, get_args(Core))
        if len(self.shape) != 3:
            raise InputError(
                f"a convolutional policy needs a picture or a grid, not an array of {self.shape}"
            )
        object.__setattr__(self, "shape", tuple(self.shape))
        object.__setattr__(self, "codes", tuple(self.codes))

    @classmethod
    def for_world(cls, core: Core, world: Any, role: str) -> "Architecture":
        high = getattr(space := world.observation_space(role), "high", np.empty(0))
        if (
            high.ndim != 3
            or high.dtype.kind not in "iub"
            or np.min(space.low) < 0
            or high.max() > 255
        ):
            raise InputError(
                "a convolutional policy needs a picture or a grid of symbols, as (rows, columns, "
                f"channels) of whole numbers from 0 to 255; this world gives {space}"
            )
        tops = as_grid(high).reshape(-1, high.shape[-1]).max(axis=0).tolist()
        is_picture = min(tops) == 255 and len(high) >= SMALLEST_PICTURE
        codes = () if is_picture else tuple(top + 1 if top < 255 else _UNBOUNDED for top in tops)
        centred = is_picture or not isinstance(world, OutsideWorld)
        whole = not is_picture and max(high.shape[:2]) <= _SMALL_SIDE
        return cls(core, high.shape, codes, int(world.action_space(role).n), centred, whole)


class _Pixels(nn.Module):
    def forward(self, frames: Tensor) -> Tensor:
        return frames.permute(0, 3, 1, 2) / 64 - 2


class _Symbols(nn.Module):
    """Features of each cell, with the viewer in the middle, and of whatever is anywhere in view.

    The viewer's cell is the one with the largest code in the last channel.
    """

    def __init__(self, codes: Sequence[int], centred: bool) -> None:
        super().__init__()
        self.centred = centred
        self.starts, self.width = np.cumsum([0, *codes[:-1]]).tolist(), sum(codes)
        self.cell = nn.Linear(self.width, _PLACED + _ANYWHERE)

    def _around_viewer(self, grids: Tensor) -> Tensor:
        count, rows, cols, _ = grids.shape
        viewer_cell = grids[..., -1].flatten(1).argmax(1)[:, None]
        padded = nn.functional.pad(grids, (0, 0, cols // 2, cols // 2, rows // 2, rows // 2))
        each, down, across = (torch.arange(n, device=grids.device) for n in (count, rows, cols))
        ys, xs = viewer_cell // cols + down, viewer_cell % cols + across
        return padded[each[:, None, None], ys[..., None], xs[:, None]]

    def forward(self, grids: Tensor) -> Tensor:
        near = self._around_viewer(grids) if self.centred else grids
        hot = torch.zeros(*grids.shape[:3], self.width, device=grids.device)
        index = near.long() + torch.tensor(self.starts, device=grids.device)
        cells = self.cell(hot.scatter_(3, index, 1.0)).flatten(1, 2)
        placed, anywhere = cells.split((_PLACED, _ANYWHERE), dim=2)
        return torch.cat([placed.flatten(1).relu(), _LOUDER * anywhere.max(dim=1).values], dim=1)


class _Cells(nn.Module):
    """Each symbol of each cell, less how `usual` it is there.

    Most cells never change, and would drown the few that do: an LSTM then learns nothing.
    """

    usual: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.register_buffer("usual", torch.zeros(*architecture.shape, max(architecture.codes)))

    def hot(self, grids: Tensor) -> Tensor:
        return nn.functional.one_hot(grids.long(), self.usual.shape[-1]).float()

    def forward(self, grids: Tensor) -> Tensor:
        return self.hot(grids) - self.usual


def _encoder(architecture: Architecture) -> nn.Sequential:
    rows, cols, channels = architecture.shape
    if architecture.whole:
        layers: list[nn.Module] = [_Cells(architecture)]
        width = rows * cols * channels * max(architecture.codes)
    elif codes := architecture.codes:
        layers = [_Symbols(codes, architecture.centred)]
        width = _PLACED * rows * cols + _ANYWHERE
    else:
        layers = [_Pixels()]
        for wide, narrow, kernel, stride in ((channels, 16, 4, 4), (16, 32, 4, 2)):
            layers += [nn.Conv2d(wide, narrow, kernel, stride, (kernel - stride) // 2), nn.ReLU()]
        layers.append(nn.AdaptiveAvgPool2d(_POOLED))
        width = 32 * _POOLED**2
    return nn.Sequential(
        *layers, nn.Flatten(), nn.Linear(width, _FEATURES), nn.LayerNorm(_FEATURES), nn.ReLU()
    )


def start_remembering(core: nn.RNNBase) -> None:
    """Open the gate that says how much a GRU or an LSTM keeps, its second. That speeds learning."""
    width = core.hidden_size
    nn.init.constant_(core.get_parameter("bias_hh_l0")[width : 2 * width], 1.5)


class Policy(nn.Module):
    """Encoder, core and a linear head. The memoryless twin is the GRU, restarted on every step."""

    def __init__(self, architecture: Architecture, seed: int = 0) -> None:
        super().__init__()
        self.architecture, width = architecture, _WIDTHS[architecture.core]
        lstm = architecture.core == "lstm"
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.encoder = _encoder(architecture)
            self.core = (nn.LSTM if lstm else nn.GRU)(_FEATURES, width)
            self.head = nn.Linear(width, architecture.actions)
        start_remembering(self.core)
        self.state = dict.fromkeys(("h", "c") if lstm else ("h",), width)

    def adapt(self, frames: Tensor) -> None:
        """Before training, show the encoder the distinct frames that it will learn from."""
        if isinstance(cells := self.encoder[0], _Cells):
            cells.usual.copy_(cells.hot(frames).mean(dim=0))

    def forward(self, frames: Tensor, index: Tensor) -> Tensor:
        """Logits (steps, episodes, actions). `index` is (steps, episodes), into `frames`."""
        features = nn.functional.embedding(index, self.encoder(frames))
        if self.architecture.core == "memoryless":
            return self.head(self.core(features.flatten(0, 1)[None])[0]).view(*index.shape, -1)
        return self.head(self.core(features)[0])

    def update(self, inputs: tuple[Tensor, Tensor], state: State) -> State:
        frames, index = (part.to(state["h"].device) for part in inputs)
        features = self.encoder(frames)[index][None]
        if self.architecture.core == "lstm":
            h, c = self.core(features, (state["h"][None], state["c"][None]))[1]
            return {"h": h[0], "c": c[0]}
        before = None if self.architecture.core == "memoryless" else state["h"][None]
        return {"h": self.core(features, before)[1][0]}

    def agent(self, name: str | None = None) -> NetworkAgent:
        """The policy as an Agent. They share their weights."""
        core = self.architecture.core
        agent = NetworkAgent(
            self,
            self.update,
            lambda state: self.head(state["h"]),
            self.state,
            fleeting=("h",) if core == "memoryless" else (),
            encode=self._distinct,
            name=name or core,
        )
        agent.settings = lambda: {"architecture": checksum(asdict(self.architecture))}
        return agent

    def _distinct(self, views: Sequence[View], roles: Sequence[str]) -> tuple[Tensor, Tensor]:
        if (shape := views[0].array.shape) != self.architecture.shape:
            raise InputError(
                f"this policy takes observations of shape {self.architecture.shape}, and this "
                f"world's have {shape}; name the world that it was trained in"
            )
        seen: dict[bytes, int] = {}
        index = [seen.setdefault(as_grid(view.array).tobytes(), len(seen)) for view in views]
        frames = unpacked(seen, shape)
        codes = self.architecture.codes
        if codes and (frames >= torch.tensor(codes)).any():
            raise InputError("this world has symbols that the policy's own world lacks")
        return frames, torch.tensor(index)

    def checkpoint(self, **training: Any) -> Checkpoint:
        return Checkpoint("recurrent", asdict(self.architecture), self.state_dict(), **training)


def as_grid(array: NDArray[Any]) -> NDArray[np.uint8]:
    """An observation as bytes, whichever type of whole number its world keeps it in."""
    return array.astype(np.uint8, copy=False)


def unpacked(frames: Any, shape: Sequence[int]) -> Tensor:
    """(count, *shape), from the bytes of each frame."""
    return torch.frombuffer(bytearray().join(frames), dtype=torch.uint8).view(-1, *shape)


def from_checkpoint(checkpoint: Checkpoint, name: str) -> NetworkAgent:
    policy = Policy(Architecture(**checkpoint.config))
    policy.load_state_dict(checkpoint.weights)
    return policy.agent(name)
