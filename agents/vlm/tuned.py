"""A folder with a peft adapter, as an agent."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import peft
from safetensors.torch import load_file, save
from torch import Tensor

from agents.vlm.agent import VLMAgent
from agents.vlm.loading import load_vlm
from agents.vlm.options import VLMOptions
from relay_env import InputError
from relay_runs.arrays import HEADER_KEY, read_header
from relay_runs.files import read_json, require_version, write_bytes, write_json
from relay_runs.progress import say

CONFIG_FILE, WEIGHTS_FILE = "adapter_config.json", "adapter_model.safetensors"
_VERSION = 1
_ADOPTED = ("frames", "frame_size", "revision")


def save_adapter(
    folder: Path, config: Any, weights: Mapping[str, Tensor], base: Mapping[str, Any]
) -> None:
    """`base` is the identity of the agent before tuning. The config is written last."""
    header = {"format": "adapter", "format_version": _VERSION}
    header |= {name: base[name] for name in (*_ADOPTED, "weights")}
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in weights.items()}
    write_bytes(
        folder / WEIGHTS_FILE, save(tensors, {"format": "pt", HEADER_KEY: json.dumps(header)})
    )
    fields = {n: sorted(v) if isinstance(v, set) else v for n, v in config.to_dict().items()}
    name = str(Path(base["name"]).resolve()) if Path(base["name"]).is_dir() else base["name"]
    write_json(folder / CONFIG_FILE, {**fields, "base_model_name_or_path": name})


def load_tuned(folder: Path, options: VLMOptions) -> VLMAgent:
    """The base model with the adapter merged in. Default frame options yield to the tuned ones."""
    base = read_json(folder / CONFIG_FILE).get("base_model_name_or_path")
    if not isinstance(base, str) or not base:
        raise InputError(f"{folder / CONFIG_FILE} does not name its base_model_name_or_path")
    if not (file := folder / WEIGHTS_FILE).is_file():
        raise InputError(f"there is no {file}; an adapter is read from safetensors only")
    header, usual = read_header(file), VLMOptions()
    require_version(file, header.get("format_version", _VERSION), _VERSION)
    adopted = {
        name: header[name]
        for name in _ADOPTED
        if name in header and getattr(options, name) == getattr(usual, name) != header[name]
    }
    if shown := [f"{name} {value}" for name, value in adopted.items() if name != "revision"]:
        say(f"{folder} plays as it was tuned, with {' and '.join(shown)}.")
    plain = load_vlm(base, replace(options, **adopted))
    if header and header.get("weights") != plain.identity["weights"]:
        raise InputError(f"the adapter in {folder} was tuned on other weights than {base} now has")
    try:
        wrapped = peft.get_peft_model(plain.model, peft.PeftConfig.from_pretrained(str(folder)))
        weights = load_file(folder / WEIGHTS_FILE)
        if odd := sorted(set(weights) ^ set(peft.get_peft_model_state_dict(wrapped))):
            raise ValueError(f"its config and its weights disagree on {odd[0]}")
        peft.set_peft_model_state_dict(wrapped, weights)
        merged = wrapped.merge_and_unload(safe_merge=True).requires_grad_(False)
    except (ValueError, TypeError, KeyError, RuntimeError, AttributeError) as error:
        reason = " ".join(str(error).split())[:300]
        raise InputError(f"the adapter in {folder} does not fit {base}: {reason}") from None
    return VLMAgent(merged, plain.adapter.processor, plain.options, str(folder))
