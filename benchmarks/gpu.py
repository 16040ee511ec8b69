"""`python -m benchmarks.gpu`: the whole matrix on a random-weight model of Qwen2-VL-7B's size.

It writes the checkpoint (17 GB), runs `relay check` in each dtype, times `relay card`
from loading to report, and times the closed loop, also beside bfloat16. Nothing is downloaded.
"""

import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import torch
import transformers
import tyro
from accelerate.utils.memory import clear_device_cache

import agents
from agents.lm.agent import LanguageAgent
from agents.lm.devices import choose_devices
from benchmarks import loop
from benchmarks.timing import print_figures
from relay_cli.main import main as relay
from relay_env import InputError
from tests.tiny.families import qwen2_vl

AIM_MINUTES = 5
MOST_SLOWDOWN = 2.5
"""The aim for the default dtype's time, over that of bfloat16."""
TEXT_7B = {
    "vocab_size": 152064,
    "hidden_size": 3584,
    "intermediate_size": 18944,
    "num_hidden_layers": 28,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]},
}
VISION_7B = {"depth": 32, "embed_dim": 1280, "num_heads": 16, "hidden_size": 3584}


@dataclass(frozen=True)
class Options:
    """Check and time a random Qwen2-VL. The status is 1 if a check fails."""

    size: Literal["7b", "tiny"] = "7b"
    """tiny, with a few cases and episodes, tries the script itself on a CPU."""
    device: str = "auto"
    scratch: Path | None = None
    """Where the checkpoint and the run are kept meanwhile; by default, the temporary folder."""
    dtype: Literal["auto", "split", "float32", "bfloat16"] = "auto"
    """The dtype that is timed."""
    batch_size: int = 128
    episodes: int = 256


def config_of(size: str) -> tuple[transformers.Qwen2VLConfig, transformers.ProcessorMixin]:
    """The tokenizer is the tests' small one, which makes prompts longer than the real one does."""
    tiny, processor = qwen2_vl()
    settings = tiny.config.to_dict()
    if size == "7b":
        del settings["text_config"]["layer_types"]
        settings["text_config"] |= TEXT_7B
        settings["vision_config"] |= VISION_7B
    # At this scale, signals neither fade nor grow from layer to layer.
    settings["text_config"]["initializer_range"] = settings["text_config"]["hidden_size"] ** -0.5
    settings["vision_config"]["initializer_range"] = settings["vision_config"]["embed_dim"] ** -0.5
    return transformers.Qwen2VLConfig(**settings), processor


def _save(size: str, folder: Path, device: torch.device) -> None:
    config, processor = config_of(size)
    torch.manual_seed(0)
    with device:
        model = transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    print(f"{sum(one.numel() for one in model.parameters()) / 1e9:.2f} billion weights")
    model.save_pretrained(folder)
    processor.save_pretrained(folder)


def main(arguments: Sequence[str] | None = None) -> int:
    options = tyro.cli(Options, args=arguments, prog="python -m benchmarks.gpu")
    try:
        device = choose_devices(options.device)[0]
        if device.type == "cpu" and options.size != "tiny":
            raise InputError("there is no GPU; --size tiny tries the script on a CPU")
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    tiny = options.size == "tiny"
    with tempfile.TemporaryDirectory(prefix="relay-", dir=options.scratch) as scratch:
        folder = Path(scratch, "model")
        _save(options.size, folder, device)

        def run(command: str, *flags: str) -> int:
            clear_device_cache(garbage_collection=True)
            return relay([command, "--agent", str(folder), "--device", options.device, *flags])

        statuses = [run("check", "--dtype", dtype) for dtype in ("float32", "split", "bfloat16")]
        flags = ["--out", str(Path(scratch, "run")), "--batch-size", str(options.batch_size)]
        few = ["--bases", "2", "--probe-seeds", "42", "--frame-size", "56"] if tiny else []
        start = time.perf_counter()
        statuses.append(run("card", "--dtype", options.dtype, *flags, *few))
        minutes = (time.perf_counter() - start) / 60
        clear_device_cache(garbage_collection=True)
        size = 56 if tiny else 256
        load = partial(agents.load, folder, frames=4, device=options.device, frame_size=size)
        agent, rounding = load(dtype=options.dtype), load(dtype="bfloat16")
        assert isinstance(agent, LanguageAgent) and isinstance(rounding, LanguageAgent)
        sizes = 2 if tiny else options.episodes, options.batch_size
        slowdown = loop.beside_another_dtype(agent, rounding, *sizes, MOST_SLOWDOWN)
        print_figures([*loop.figures(agent, *sizes), slowdown])
    print(f"\nrelay card: {minutes:.1f} min; the aim at full size is under {AIM_MINUTES}")
    if device.type == "cuda":
        peak = torch.cuda.max_memory_allocated(device) / 1e9
        print(f"{torch.cuda.get_device_name(device)}; {peak:.0f} GB at most, the checks included")
    return int(any(statuses))


if __name__ == "__main__":
    sys.exit(main())
