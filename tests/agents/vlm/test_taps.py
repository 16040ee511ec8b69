from types import SimpleNamespace

import pytest
import torch

from agents import Placed
from agents.lm.hooks import Tap, Taps
from tests.agents.vlm.kit import Scale, Shift, close


@pytest.mark.parametrize("others", [[], [Scale(("head.1.1",), 2.0)]])
def test_an_edit_follows_each_layers_device_and_dtype(others):
    """The meta device stands in for a second accelerator."""
    near = torch.nn.Linear(4, 4).requires_grad_(False)
    far = torch.nn.Linear(4, 4, device="meta", dtype=torch.bfloat16)
    layers = [SimpleNamespace(self_attn=SimpleNamespace(o_proj=one)) for one in (near, far)]
    edits = [Shift({"head.0.0": torch.ones(2), "attn_out.1.0": torch.ones(2)}), *others]
    with Taps(layers, [2, 2]).attached([Tap([(Placed(edit), [-1]) for edit in edits])]):
        first = near(torch.zeros(1, 2, 4))
        second = far(first.to("meta", torch.bfloat16))
    close(first[0], near(torch.tensor([[0.0, 0, 0, 0], [1, 1, 0, 0]])))
    assert (second.device.type, second.dtype) == ("meta", torch.bfloat16)
