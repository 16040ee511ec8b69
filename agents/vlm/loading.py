"""Loading a VLM onto the hardware at hand."""

import logging
from dataclasses import replace
from pathlib import Path

import torch
import transformers
from safetensors import SafetensorError
from transformers.utils import cached_file

from agents.vlm.agent import VLMAgent
from agents.vlm.options import VLMOptions
from relay_env import InputError

_log = logging.getLogger(__name__)


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"cannot use the device {name!r}: {_gist(error)}") from None
    return device


def choose_dtype(name: str, device: torch.device) -> torch.dtype:
    """Where it has to be emulated, bfloat16 is several times slower than float32."""
    if name != "auto":
        dtype: torch.dtype = getattr(torch, name)
        return dtype
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and bool(torch.cpu.get_capabilities().get("amx_bf16"))
    return torch.bfloat16 if native else torch.float32


def load_vlm(name: str, options: VLMOptions) -> VLMAgent:
    """Weights come from safetensors only, and no code of the checkpoint's is run."""
    device = choose_device(options.device)
    source = {"revision": options.revision, "trust_remote_code": False}
    try:
        config = transformers.AutoConfig.from_pretrained(name, **source)
        if type(config) not in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            raise InputError(f"it is a {config.model_type} model, not a vision-language model")
        processor = transformers.AutoProcessor.from_pretrained(name, **source)
        if not getattr(processor, "chat_template", None):
            raise InputError("its processor has no chat template; use an instruction-tuned model")
        model, report = transformers.AutoModelForImageTextToText.from_pretrained(
            name,
            dtype=choose_dtype(options.dtype, device),
            device_map=device,
            use_safetensors=True,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # refused below, with a message that names the weight
            **source,
        )
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        raise InputError(f"cannot load the model {name!r}: {_gist(error)}") from None
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"the checkpoint {name!r} lacks {len(missing)} weights, such as {missing[0]}"
        )
    if misfits := sorted(key for key, *_ in report["mismatched_keys"]):
        raise InputError(f"in {name!r}, the shape of {misfits[0]} does not match the config")
    if not Path(name).is_dir():
        snapshot = Path(cached_file(name, "config.json", revision=options.revision)).parent
        options = replace(options, revision=snapshot.name)
    agent = VLMAgent(model.requires_grad_(False), processor, options, name)
    if not agent.adapter.packs:
        _log.warning(
            "%s models have no adapter, and take the slow reference path", config.model_type
        )
    return agent


def _gist(error: Exception) -> str:
    return " ".join(str(error).strip().splitlines()[:2])
