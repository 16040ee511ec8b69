"""A folder with a peft adapter, as an agent."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import peft
from safetensors.torch import load_file, save
from torch import Tensor

from agents.checksums import checksum, tensors_checksum
from agents.lm.agent import LanguageAgent
from agents.lm.identity import fingerprint
from agents.lm.loading import load_parts, load_processor, load_tokenizer
from agents.lm.lora_merging import merge
from agents.lm.options import VLMOptions
from relay_env import InputError
from relay_runs.arrays import HEADER_KEY, read_header
from relay_runs.files import read_json, require_version, user_path, write_bytes, write_json
from relay_runs.progress import say

CONFIG_FILE, WEIGHTS_FILE = "adapter_config.json", "adapter_model.safetensors"
_VERSION = 1
_ADOPTED = ("frames", "frame_size", "revision", "obs", "memory", "prompt_format")
_INCIDENTAL = ("base_model_name_or_path", "revision", "peft_version", "inference_mode")


def save_adapter(
    folder: Path, config: Any, weights: Mapping[str, Tensor], base: Mapping[str, Any]
) -> None:
    """`base` is the identity of the agent before tuning. The config is written last."""
    header = {"format": "adapter", "format_version": _VERSION}
    header |= {name: base[name] for name in (*_ADOPTED, "weights") if name in base}
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in weights.items()}
    write_bytes(
        folder / WEIGHTS_FILE, save(tensors, {"format": "pt", HEADER_KEY: json.dumps(header)})
    )
    fields = {n: sorted(v) if isinstance(v, set) else v for n, v in config.to_dict().items()}
    name = str(Path(base["name"]).resolve()) if Path(base["name"]).is_dir() else base["name"]
    write_json(folder / CONFIG_FILE, {**fields, "base_model_name_or_path": name})


def refuse_adapter(name: str) -> None:
    """For the model that is to be tuned."""
    if (user_path(name) / CONFIG_FILE).exists():
        raise InputError(f"{name} is an adapter; tune the model that it was made from")


def load_tuned(folder: Path, options: VLMOptions) -> LanguageAgent:
    """The base model with the adapter merged in. Default frame options yield to the tuned ones."""
    fields = read_json(folder / CONFIG_FILE)
    base = fields.get("base_model_name_or_path")
    if not isinstance(base, str) or not base:
        raise InputError(f"{folder / CONFIG_FILE} does not name its base_model_name_or_path")
    if not (file := folder / WEIGHTS_FILE).is_file():
        raise InputError(f"there is no {file}; an adapter is read from safetensors only")
    if (rest := folder / "non_lora_trainables.bin").exists():
        raise InputError(f"{rest} holds tuned weights that peft does not load; merge them first")
    header, usual = read_header(file), VLMOptions()
    require_version(file, header.get("format_version", _VERSION), _VERSION)
    tuned = {"revision": fields.get("revision"), **header}
    adopted = {
        name: tuned[name]
        for name in _ADOPTED
        if name in tuned and getattr(options, name) == getattr(usual, name) != tuned[name]
    }
    if shown := [f"{name} {value}" for name, value in adopted.items() if name != "revision"]:
        say(f"{folder} plays as it was tuned, with {' and '.join(shown)}.")
    try:
        model, processor, options = load_parts(base, replace(options, **adopted), exact=True)
    except InputError as error:
        if Path(base).is_dir():
            raise
        raise InputError(
            f"the adapter needs {base}. If that was a folder and has moved, put its new path as "
            f"base_model_name_or_path in {folder / CONFIG_FILE}. ({error})"
        ) from None
    if header and header.get("weights") != fingerprint(model):
        raise InputError(f"the adapter in {folder} was tuned on other weights than {base} now has")
    weights = load_file(file)
    # Merged weights may differ in their last bit between machines; what they are made of does not.
    recipe = {name: value for name, value in fields.items() if value and name not in _INCIDENTAL}
    tensors = checksum([tensors_checksum(model.state_dict()), tensors_checksum(weights), recipe])
    try:
        config = peft.PeftConfig.from_pretrained(str(folder))
        if unknown := sorted(set(recipe) - set(config.to_dict())):
            raise ValueError(f"this peft does not know its setting {unknown[0]}; upgrade peft")
        config.base_model_name_or_path = model.name_or_path
        merged = merge(model, config, weights, options.dtype)
        processor = _own_processor(folder, hasattr(processor, "tokenizer")) or processor
    except (OSError, ValueError, TypeError, KeyError, RuntimeError, AttributeError) as error:
        reason = " ".join(str(error).split())[:300]
        raise InputError(f"the adapter in {folder} does not fit {base}: {reason}") from None
    agent = LanguageAgent(model, processor, options, str(folder))
    agent.known_as(merged, tensors)
    return agent


def _own_processor(folder: Path, sees: bool) -> Any:
    """Trainers save their processor beside the adapter, and may have changed its template."""
    if (folder / "tokenizer_config.json").exists():
        if not sees:
            return load_tokenizer(str(folder))
        if any(folder.glob("*processor_config.json")):
            return load_processor(str(folder))
    patterns = ("tokenizer*", "chat_template.*", "*processor_config.json")
    if unused := [file.name for pattern in patterns for file in folder.glob(pattern)]:
        say(f"{folder} holds {unused[0]} but no whole processor, so the base model's is used.")
    return None
